package statemachine

import (
	"cmp"
	"errors"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/wire"
)

// signBatch applies each item of batch that is valid as a single approval, and skips the others, so that one
// closed request does not invalidate the whole batch. The batch's nonce is consumed, so a skipped item cannot be
// applied later. If no item is applied, signBatch returns the first item's error.
func (t *Txn) signBatch(batch *approvals.Signed) error {
	var firstErr error
	for _, approval := range batch.SplitBatch() {
		result := wire.ItemReceipt{ID: approval.Nonce}
		err := t.signPending(approval)
		problem, isRejected := errors.AsType[*wire.Problem](err)
		switch duplicateErr, isDuplicate := errors.AsType[*AlreadyRecordedError](err); {
		case isRejected:
			result.Denial = &wire.Denial{Code: problem.Code, Reason: problem.Detail}
		case isDuplicate:
			result.Status = duplicateErr.Receipt.Status
		case err != nil:
			return err
		default:
			result.Status = t.writeSet.Status
		}
		t.writeSet.Items = append(t.writeSet.Items, result)
		firstErr = cmp.Or(firstErr, err)
	}
	t.writeSet.Status = ""
	if len(t.writeSet.PendingIDs) == 0 {
		return firstErr
	}
	return nil
}
