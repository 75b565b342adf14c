// Package semantics defines the behavior that differs between ledger versions.
//
// A ledger starts at the version in its genesis entry, and each upgrade entry raises the version by one. The
// daemon and the auditor look up the active version with GetRules, and branch on the fields of the result, never
// on the version number. The Rules of a released version never change, because every ledger that was written under
// them must remain replayable.
package semantics

import (
	"github.com/parmana/parmana/internal/text/fold"
)

// CurrentVersion is the version under which this program writes entries.
const CurrentVersion = 2

// Rules is the behavior of one version. It must not be modified.
type Rules struct {
	Version int

	// FoldName maps names that count as equal to one string. Budget keys, notBy and the resource index use it.
	FoldName func(name string) string
	// HasStructuredText enables the operators path_within, url_within and command_in, also evaluates denying conditions
	// on folded text, and disables allow guards that match text by prefix, suffix or open pattern.
	HasStructuredText bool
	// SplitsAliases makes notBy match each part of an alias that contains commas, semicolons or whitespace.
	SplitsAliases bool
	// HasBudgetsByCurrency stores each charge with its currency and its permit, and denies a request that would add two
	// currencies in one bucket.
	HasBudgetsByCurrency bool
	// HasDecisionIDs records a decisionId in each permit.
	HasDecisionIDs bool
	// AllowsVoids enables proposals that void a permit.
	AllowsVoids bool
	// HasRepeatableAllows lets an allow guard permit a request again, although an earlier permit closed the
	// request's pending record.
	HasRepeatableAllows bool
	// PersistsHolds stores a playbook's hold with the pending request, so that later turns cannot remove it.
	PersistsHolds bool
	// GuardsInheritValidFor makes a signature for a guard valid for the policy's longest validFor.
	GuardsInheritValidFor bool
	// AllowsRecovery enables recovery keys (provisional self-revocation), clock resets and log key replacements.
	AllowsRecovery bool
	// HasStructuredReasons records fields in place of generated English wherever replay compares or hashes the
	// text. Without it, the constants in this package are part of the ledger format.
	HasStructuredReasons bool
	// HasEvaluationLimit denies a request whose evaluation would exceed engine.MaxEvaluationCost.
	HasEvaluationLimit bool
}

var versions = [CurrentVersion]Rules{
	{Version: 1, FoldName: fold.NormalizeName},
	{
		Version: 2, FoldName: fold.FoldName,
		HasStructuredText: true, SplitsAliases: true, HasBudgetsByCurrency: true, HasDecisionIDs: true, AllowsVoids: true, HasRepeatableAllows: true,
		PersistsHolds: true, GuardsInheritValidFor: true, AllowsRecovery: true, HasStructuredReasons: true, HasEvaluationLimit: true,
	},
}

// Current is the Rules of CurrentVersion.
var Current = GetRules(CurrentVersion)

// GetRules returns the Rules of version, or nil if this program does not implement that version.
func GetRules(version int) *Rules {
	if version < 1 || version > CurrentVersion {
		return nil
	}
	return &versions[version-1]
}

// Generated text that version 1 compares on replay or includes in a signed digest. Changing any of these
// constants makes valid version 1 ledgers fail verification.
const (
	V1ToolApprovedReason  = "A person has signed for this call."
	V1DeclinedFormat      = "Declined by %s: %s"
	V1NoDeclineReason     = "no reason was given."
	V1TakenBackReason     = "the approval was taken back."
	V1RestoreFreezeReason = "Restored from a backup. Repeat every revocation and freeze made since it, before you lift this."
)
