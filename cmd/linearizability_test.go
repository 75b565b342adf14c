package cmd_test

import (
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// A partition is one approver, one budget bucket and their requests. Partitions share no state, so each is checked for
// linearizability independently.
const (
	requestsPerPartition = 64
	partitionBudget      = 150
)

// operation is an operation on a partition: consuming a request's approval, or revoking the approver's key.
type operation struct {
	isRevocation bool
	requestIndex int
}

func computeAmount(requestIndex int) int { return 1 + requestIndex*7%10 }

// resultIndeterminate is the result of an operation that received no response, and may or may not have been committed.
const resultIndeterminate jsonvalue.Code = "?"

const resultRevoked jsonvalue.Code = "revoked"

type partitionState struct {
	isConsumed    [requestsPerPartition]bool
	chargedAmount int
	isRevoked     bool
}

// applyOperation is the sequential specification: it returns the result of op and the next state.
func (s partitionState) applyOperation(op operation) (jsonvalue.Code, partitionState) {
	switch {
	case op.isRevocation:
		s.isRevoked = true
		return resultRevoked, s
	case s.isConsumed[op.requestIndex]:
		return wire.CodeApprovalUsed, s
	case s.isRevoked:
		return wire.CodeApprovalInvalid, s
	case s.chargedAmount+computeAmount(op.requestIndex) > partitionBudget:
		return wire.CodeBudgetExceeded, s
	}
	s.isConsumed[op.requestIndex] = true
	s.chargedAmount += computeAmount(op.requestIndex)
	return wire.CodeApproved, s
}

var partitionModel = porcupine.Model{
	Init: func() any { return partitionState{} },
	Step: func(state, input, output any) (bool, any) {
		expected, nextState := state.(partitionState).applyOperation(input.(operation))
		return output == expected || output == resultIndeterminate, nextState
	},
}

// partitionHistory records the operations and responses that callers observed in one partition.
type partitionHistory struct {
	mutex      sync.Mutex
	operations []porcupine.Operation
	// indeterminateCallTimes maps each operation to the call time of its first attempt with no response. An operation is committed at
	// most once, so later such attempts are not recorded.
	indeterminateCallTimes map[operation]int64
	responses              []observedResponse
}

func (h *partitionHistory) recordOperation(op operation, callTime, returnTime int64, result jsonvalue.Code) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if result != resultIndeterminate {
		h.operations = append(h.operations, porcupine.Operation{Input: op, Call: callTime, Output: result, Return: returnTime})
	} else if firstCallTime, isRecorded := h.indeterminateCallTimes[op]; !isRecorded || callTime < firstCallTime {
		h.indeterminateCallTimes[op] = callTime
	}
}

func (h *partitionHistory) checkLinearizability() porcupine.CheckResult {
	allOperations := slices.Clone(h.operations)
	for op, callTime := range h.indeterminateCallTimes {
		allOperations = append(allOperations, porcupine.Operation{Input: op, Call: callTime, Output: resultIndeterminate, Return: math.MaxInt64})
	}
	return porcupine.CheckOperationsTimeout(partitionModel, allOperations, time.Minute)
}

func TestPartitionModelRejectsInvariantViolations(t *testing.T) {
	type observation struct {
		operation
		result jsonvalue.Code
	}
	var overBudgetHistory []observation
	for requestIndex := range 30 {
		overBudgetHistory = append(overBudgetHistory, observation{requestIndex: requestIndex, result: wire.CodeApproved})
	}
	for name, history := range map[string][]observation{
		"consumed twice":                   {{operation{}, wire.CodeApproved}, {operation{}, wire.CodeApproved}},
		"approval_used before consumption": {{operation{}, wire.CodeApprovalUsed}},
		"after a revocation":               {{operation{isRevocation: true}, resultRevoked}, {operation{}, wire.CodeApproved}},
		"over budget":                      overBudgetHistory,
	} {
		var h partitionHistory
		for i, op := range history {
			h.recordOperation(op.operation, int64(2*i), int64(2*i+1), op.result)
		}
		assert.Equal(t, porcupine.Illegal, h.checkLinearizability(), name)
	}
}
