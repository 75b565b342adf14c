package statemachine

import (
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// NewReplayView returns the view in which the recorded entry was applied. The argument history is nil if
// state and records cover every earlier entry.
func NewReplayView(state *State, records Records, entry *ledger.Entry, history History) *View {
	return &View{State: state, Records: records, Index: entry.Index, Now: entry.Time, InvalidClockTime: entry.ClockTime, history: history}
}

// PreparedEntry is a recorded entry after the replay stages that do not depend on log order.
type PreparedEntry struct {
	Entry *ledger.Entry
	// Statement is nil unless Entry has the type ledger.EntryStatement.
	Statement *VerifiedStatement
	decision  *PreparedDecision
}

// PrepareEntry verifies the signatures in entry, and evaluates a decision's request against state. It is safe
// for concurrent use. If state is older than entry's state, ApplyRecordedEntry repeats the evaluation.
func PrepareEntry(state *State, entry *ledger.Entry) (prepared PreparedEntry, err error) {
	prepared.Entry = entry
	if decision := entry.Decision; decision != nil {
		verified := VerifyRequest(decision.Request).WithSourceResponses(decision.Sources).WithZoneOffsets(decision.ZoneOffsets)
		prepared.decision = state.Prepare(decision.Agent, verified)
	}
	if entry.Statement != nil {
		prepared.Statement, err = VerifyStatement(entry.Statement)
	}
	return prepared, err
}

// ApplyRecordedEntry applies the inputs of a recorded entry again. It returns a *wire.Problem if the entry
// is invalid or has a derived field that differs from the result. A decision is the exception: the caller
// compares it with the WriteSet's entry.
func (t *Txn) ApplyRecordedEntry(prepared *PreparedEntry) (*WriteSet, error) {
	entry := prepared.Entry
	switch entry.GetType() {
	case ledger.EntryGenesis:
		return t.ApplyGenesis(entry.Genesis)
	case ledger.EntryUpgrade:
		return t.ApplyUpgrade(entry.Upgrade)
	case ledger.EntryClockReset:
		return t.ApplyClockReset(entry.ClockReset)
	case ledger.EntryKeyReplacement:
		return t.replayKeyReplacement(entry.KeyReplacement)
	case ledger.EntryRestore:
		return t.ApplyRestore()
	case ledger.EntryRotation:
		return t.ApplyRotation(entry.Rotation)
	case ledger.EntryStatement:
		return t.replayStatement(prepared.Statement)
	case ledger.EntryResult:
		return t.replayResult(entry.Result)
	case ledger.EntryTurn:
		return t.replayTurn(entry.Turn)
	case ledger.EntryReview:
		return t.replayReview(entry.Review)
	case ledger.EntryDecision:
		return t.replayDecision(prepared.decision)
	case ledger.EntryInvalid:
	}
	return nil, wire.Problemf(jsonvalue.CodeInvalidField, "entry %d does not have exactly one payload field", entry.Index)
}

func (t *Txn) replayKeyReplacement(recordedPayload *ledger.KeyReplacement) (*WriteSet, error) {
	writeSet, err := t.ApplyKeyReplacement(*recordedPayload)
	if err == nil && writeSet.Entry.KeyReplacement.Signers != recordedPayload.Signers {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the recorded signers %q are not the people who signed the key replacement's statements", recordedPayload.Signers)
	}
	return writeSet, err
}

func (t *Txn) replayStatement(verified *VerifiedStatement) (*WriteSet, error) {
	if err := t.PrepareStatement(verified); err != nil {
		return nil, err
	}
	if err := verified.Compile(t.State.Rules); err != nil {
		return nil, err
	}
	return t.ApplyStatement(verified)
}

func (t *Txn) replayResult(recordedPayload *ledger.Result) (*WriteSet, error) {
	writeSet, err := t.ApplyResult(*recordedPayload)
	if err == nil && *writeSet.Entry.Result != *recordedPayload {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the result's action or afterVoid does not match the permit at entry %d", recordedPayload.DecisionIndex)
	}
	return writeSet, err
}

func (t *Txn) replayTurn(recordedPayload *ledger.Turn) (*WriteSet, error) {
	writeSet, err := t.ApplyTurn(recordedPayload.Agent, recordedPayload.Session, recordedPayload.Verdicts)
	if err == nil && !writeSet.Entry.Turn.Equal(&recordedPayload.Resolution) {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the turn's guidance does not follow from its verdicts")
	}
	return writeSet, err
}

func (t *Txn) replayReview(recordedPayload *ledger.Review) (*WriteSet, error) {
	writeSet, err := t.ApplyReview(*recordedPayload)
	if err == nil && writeSet.Entry.Review.Verdict != recordedPayload.Verdict {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the review has the verdict %s, but the draft could not have passed", hint.QuoteText(string(recordedPayload.Verdict)))
	}
	return writeSet, err
}

func (t *Txn) replayDecision(prepared *PreparedDecision) (*WriteSet, error) {
	if !t.State.HasValidToken(prepared.agent, t.Now) {
		return nil, wire.Problemf(wire.CodeUnauthenticated, "the agent %s was not enrolled, or had expired", hint.QuoteText(prepared.agent))
	}
	return t.ApplyDecision(prepared)
}
