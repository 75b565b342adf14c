package audit

import (
	"context"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
)

// CheckCheckpoint requires log's checkpoint to cover exactly its entries. Anyone can write a checkpoint that
// claims a key replacement, so each replacement is verified by replaying the governance entries before it.
func CheckCheckpoint(ctx context.Context, log Log, deployment jsonvalue.Digest) error {
	finalCheckpoint, err := verifyFinalCheckpoint(log, deployment)
	if err != nil {
		return err
	}
	replacements := finalCheckpoint.ListReplacements()
	if len(replacements) == 0 {
		return nil
	}
	// Evidence for any entry includes every replacement.
	evidence, err := GatherEvidence(log, []int64{0})
	if err != nil {
		return err
	}
	_, err = VerifyEvidence(ctx, evidence, deployment)
	return err
}

// checkReplacements requires the evidence to contain the entry of each key replacement that checkpoint claims. The
// replay then verifies the statements in those entries.
func (v *VerifiedEvidence) checkReplacements(checkpoint *ledger.Checkpoint) error {
	for _, claimedRotation := range checkpoint.ListReplacements() {
		entry := v.Entries[claimedRotation.EntryIndex]
		if entry == nil || entry.KeyReplacement == nil || *entry.GetRotation() != claimedRotation {
			return NewFailuref(claimedRotation.EntryIndex, DualControl, "the checkpoint claims that this entry replaced the log key with %s, but the entry does not record that key replacement", claimedRotation.LogKey)
		}
	}
	return nil
}
