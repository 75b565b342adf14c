package statemachine

import (
	"bytes"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// versionChange records that the entries after Index are decided under Rules.
type versionChange struct {
	Index int64
	Rules *semantics.Rules
}

func (s *State) addVersion(index int64, rules *semantics.Rules) {
	s.Rules = rules
	s.versions = append(slices.Clip(s.versions), versionChange{Index: index, Rules: rules})
}

// GetRulesByIndex returns the semantics under which the entry at index was decided.
func (s *State) GetRulesByIndex(index int64) *semantics.Rules {
	for _, change := range slices.Backward(s.versions) {
		if change.Index < index {
			return change.Rules
		}
	}
	return semantics.GetRules(1)
}

// setVersion makes rules apply to the entries after the current one. Version 1 has no row.
func (t *Txn) setVersion(nextState *State, rules *semantics.Rules) {
	nextState.addVersion(t.Index, rules)
	if rules.Version > 1 {
		t.putRow(upgradeTable, ledger.EncodeInt64(t.Index), slices.Concat(ledger.EncodeInt64(t.Index), ledger.EncodeInt64(int64(rules.Version))))
	}
}

// GetNextUpgrade returns the upgrade entry that the ledger needs next, or nil if its version is current.
func (s *State) GetNextUpgrade() *ledger.Upgrade {
	if s.Rules == semantics.Current {
		return nil
	}
	return &ledger.Upgrade{FormatVersion: s.Rules.Version + 1, SemanticsVersion: s.Rules.Version + 1}
}

// ErrUpgradeOutOfOrder is the error for an upgrade that does not raise the version by exactly one.
var ErrUpgradeOutOfOrder = wire.Problemf(wire.CodeChangeRejected, "an upgrade must raise the ledger's format and semantics by exactly one")

// ApplyUpgrade moves the ledger to the next version. It changes no document, so no person signs it. It completes
// before the daemon serves, so it may parse and evaluate in the writer.
func (t *Txn) ApplyUpgrade(upgrade *ledger.Upgrade) (*WriteSet, error) {
	if expected := t.State.GetNextUpgrade(); expected == nil || *upgrade != *expected {
		return nil, ErrUpgradeOutOfOrder
	}
	t.isSequenced = false
	nextState, err := t.State.recompileDocuments(semantics.GetRules(upgrade.SemanticsVersion), t.Index)
	if err != nil {
		return nil, err
	}
	t.setVersion(nextState, nextState.Rules)
	t.migrateCharges(nextState.Rules)
	t.migrateBlockingSessions()
	t.migrateRevocations(nextState)
	t.writeSet.State = nextState
	return t.finishEntry(ledger.Entry{Upgrade: upgrade}, nil)
}

// recompileDocuments returns a copy of the state whose documents are compiled under rules.
func (s *State) recompileDocuments(rules *semantics.Rules, revision int64) (*State, error) {
	nextState := s.cloneForUpdate(wire.KindPerson, revision)
	nextState.Rules = rules
	nextState.policiesByAction = map[string]*activeDocument{}
	for kind, documents := range s.documents {
		nextState.documents[kind] = map[string]*activeDocument{}
		for _, currentDocument := range documents {
			document, err := validator.ReloadWithRules(rules, kind, currentDocument.parseValue())
			if err != nil {
				return nil, err
			}
			nextState.addDocument(newActiveDocument(document, currentDocument.record))
		}
	}
	return nextState, nil
}

// migrateCharges rebuilds every budget bucket from the permits in the ledger, with keys folded by rules.
// Keys that now fold alike share one bucket, which contains the sum of their charges.
func (t *Txn) migrateCharges(rules *semantics.Rules) {
	hasCharges := false
	t.scanRows(v1BudgetTable, nil, nil, func(_, _ []byte) error {
		hasCharges = true
		return store.ErrStop
	})
	policies := map[wire.PolicyRef]*engine.Policy{}
	totals := map[string]jsonvalue.Number{}
	firstWriteIndex := len(t.writeSet.Writes)
	for index := int64(1); hasCharges && index < t.Index && t.failure == nil; index++ {
		permit, policy := t.readBudgetedPermit(index, policies)
		for _, charge := range t.computeCharges(policy, permit) {
			b := newBucket(rules, policy.Ref.ID, charge)
			total := totals[string(b.seriesPrefix)].Add(b.Amount)
			totals[string(b.seriesPrefix)] = total
			t.putCharge(chargeRow{key: encodeChargeKey(b.seriesPrefix, permit.Time, index), permitIndex: index, total: total, currency: b.formatCurrency()})
		}
	}
	// Inserting unsorted keys into one bbolt transaction takes quadratic time.
	slices.SortFunc(t.writeSet.Writes[firstWriteIndex:], func(a, b store.Write) int { return bytes.Compare(a.Key, b.Key) })
}

// readBudgetedPermit returns the entry at index and its policy, if the entry is a permit under a policy
// that has budgets. Otherwise it returns nil for both. It caches compiled policies in policies.
func (v *View) readBudgetedPermit(index int64, policies map[wire.PolicyRef]*engine.Policy) (*ledger.Entry, *engine.Policy) {
	text, err := v.Records.ReadEntry(index)
	// Evidence has no text for the entries that it omits.
	v.recordFailure(err)
	if len(text) == 0 || !ledger.IsDecisionText(text) {
		return nil, nil
	}
	entry, request, err := ledger.SplitEntry(text)
	v.recordFailure(err)
	if err != nil || !entry.Decision.Response.IsPermit() {
		return nil, nil
	}
	ref := entry.Decision.Response.Policy
	if _, isCached := policies[ref]; !isCached {
		policies[ref] = v.loadPermitPolicy(entry)
	}
	if policies[ref] == nil || len(policies[ref].Spec.Budgets) == 0 {
		return nil, nil
	}
	entry.Decision.Request, _, err = request.DecodeWithoutApprovals()
	v.recordFailure(err)
	return entry, policies[ref]
}

// migrateBlockingSessions stores the playbook hold of each open request that was opened under a hold or is under one now.
func (t *Txn) migrateBlockingSessions() {
	openRequests, _ := t.ListOpenRequests("*") // t.failure stores the error
	for _, request := range openRequests {
		pending := t.loadPending(request.ID)
		if pending == nil || pending.SessionID == "" {
			continue
		}
		for _, sessionSummary := range []*wire.SessionSummary{t.readDecisionSummary(pending.EntryIndex).Decision.Response.Session, t.getSessionSummary(t.preparePending(pending))} {
			if pending.setBlockingSession(sessionSummary) {
				t.savePending(pending)
			}
		}
	}
}
