package statemachine

import (
	"cmp"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

// ApplyResult records the execution result of one of an agent's permits. It permits no action.
func (t *Txn) ApplyResult(result ledger.Result) (*WriteSet, error) {
	err := t.recordResult(&result)
	return t.finishEntry(ledger.Entry{Result: &result}, err)
}

func (t *Txn) recordResult(result *ledger.Result) error {
	if err := result.Check(); err != nil {
		return err
	}
	permit := new(ledger.Entry)
	if result.DecisionIndex > 0 && result.DecisionIndex < t.Index {
		permit = t.readPermitCandidate(result.DecisionIndex)
	}
	decision := permit.Decision
	switch {
	case decision == nil || decision.Agent != result.Agent:
		return wire.Problemf(wire.CodeNotFound, "entry %d is not a decision for the agent %s", result.DecisionIndex, result.Agent)
	case !decision.Response.IsPermit():
		return wire.Problemf(wire.CodeResultRejected, "entry %d is not a permit, so it has no result; specify the entry index of the response with status 200", result.DecisionIndex)
	case (decision.Request.Audience == wire.GatewayAudience) != (result.Reporter == ledger.ByGateway):
		return wire.Problemf(wire.CodeResultRejected, "only the gateway can report the result of a gateway call, and the gateway can report no other result")
	}
	result.Action = decision.Action
	t.writeSet.PermitOutcome = decision.Response.Outcome
	result.VoidIndex = 0
	if result.Status == wire.Done {
		result.VoidIndex = t.getVoidRecord(result.DecisionIndex).VoidIndex
	}
	if resultIndex := t.findResultIndex(result.DecisionIndex); resultIndex > 0 {
		switch previousResult := t.readEntry(resultIndex, ledger.DecodeSummary).Result; {
		case previousResult == nil || previousResult.Result == result.Result:
			return &AlreadyRecordedError{Receipt: wire.Receipt{EntryIndex: resultIndex}}
		case result.VoidIndex != 0:
		case previousResult.Status != wire.Unknown || result.Status == wire.Unknown:
			return wire.Problemf(wire.CodeResultRejected, "entry %d already records the result as %s; only an unknown result can be updated", resultIndex, previousResult.Status)
		}
	}
	if result.VoidIndex != 0 {
		t.rechargePermit(permit)
	}
	t.putRow(resultTable, ledger.EncodeInt64(result.DecisionIndex), ledger.EncodeInt64(t.Index))
	return nil
}

func (v *View) findResultIndex(decision int64) int64 {
	if rowValue := v.getRow(resultTable, ledger.EncodeInt64(decision)); rowValue != nil {
		return ledger.DecodeInt64(rowValue)
	}
	return 0
}

// getLatestResult returns the latest result of the permit at permitIndex, which is zero if there is none.
func (v *View) getLatestResult(permitIndex int64) wire.Result {
	if index := v.findResultIndex(permitIndex); index > 0 {
		if result := v.readEntry(index, ledger.DecodeSummary).Result; result != nil {
			return result.Result
		}
	}
	return wire.Result{}
}

// GetResultIndex returns the entry index of the latest result of the permit at index decision, or 0.
func (v *View) GetResultIndex(decision int64) (int64, error) {
	return v.finishRead(v.findResultIndex(decision), nil)
}

// GetEntryTime returns the recorded time of the entry at index.
func (v *View) GetEntryTime(index int64) (time.Time, error) {
	return v.finishRead(cmp.Or(v.readSummary(index), new(ledger.Entry)).Time, nil)
}
