// Package backtest evaluates a draft policy or guard against recorded decisions, and reports the outcomes that would change.
package backtest

import (
	"bytes"
	"runtime"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// ChunkBytes is the recommended size of each chunk of ledger entries that is passed to Backtest.AddLines.
const ChunkBytes = 256 << 10

// Backtest evaluates a draft against recorded decisions. It evaluates each decision independently, with the
// signatures that the decision recorded, and does not verify them again. It therefore needs no ledger state, and
// retains only a few chunks at a time.
type Backtest struct {
	documentName string
	isGuard      bool
	// policy or guard is the draft. Both are nil for a retirement.
	policy *engine.Policy
	guard  *engine.Guard

	periodStartIndex, resumeIndex int64
	// countedPendingIndexes contains the indexes of the pending decisions whose amounts are in the total, until they are approved.
	countedPendingIndexes map[int64]bool

	inFlightChunks []chan *chunkResult
	freeBuffers    [][]byte
	result         wire.BacktestResult
}

// chunkResult is the result of evaluating one chunk.
type chunkResult struct {
	wire.BacktestResult
	// countedPendingIndexes lists the indexes of the pending decisions whose amounts are in this chunk's total.
	countedPending []int64
	// deferredAmounts belong to changed approvals of pending requests, and are not in the total yet.
	deferredAmounts []deferredAmount
	buffer          []byte
	err             error
}

type deferredAmount struct {
	pendingIndex int64
	resource     wire.ResourceRef
}

// Start returns a Backtest of draft, which is nil for a retirement, over the period that starts at periodStartIndex.
// resumeIndex is the first entry that it evaluates, which is later if an earlier Backtest covered part of the period.
func Start(query *wire.BacktestQuery, draft *validator.LoadedDocument, periodStartIndex, resumeIndex int64) *Backtest {
	b := &Backtest{
		documentName:          query.Name,
		isGuard:               query.Kind == wire.KindGuard,
		periodStartIndex:      periodStartIndex,
		resumeIndex:           resumeIndex,
		countedPendingIndexes: map[int64]bool{},
	}
	if draft != nil {
		b.policy = draft.Policy
		b.guard = draft.Guard
	}
	return b
}

// AcquireBuffer returns an empty buffer for the caller to fill and pass to AddLines.
func (b *Backtest) AcquireBuffer() []byte {
	if lastIndex := len(b.freeBuffers) - 1; lastIndex >= 0 {
		buffer := b.freeBuffers[lastIndex]
		b.freeBuffers = b.freeBuffers[:lastIndex]
		return buffer[:0]
	}
	return make([]byte, 0, ChunkBytes+ChunkBytes/16)
}

// AddLines takes ownership of lines, the period's next newline-terminated entries, and evaluates them in the background.
func (b *Backtest) AddLines(lines []byte) error {
	resultChannel := make(chan *chunkResult, 1)
	go func() {
		result := &chunkResult{buffer: lines}
		result.err = b.evaluateChunk(lines, result)
		resultChannel <- result
	}()
	b.inFlightChunks = append(b.inFlightChunks, resultChannel)
	return b.mergeResults(4 * runtime.GOMAXPROCS(0))
}

// Finish waits for all chunks and returns the combined result.
func (b *Backtest) Finish() (*wire.BacktestResult, error) { return &b.result, b.mergeResults(0) }

// mergeResults merges chunk results in log order until at most maxInFlight chunks remain.
func (b *Backtest) mergeResults(maxInFlight int) error {
	for ; len(b.inFlightChunks) > maxInFlight; b.inFlightChunks = b.inFlightChunks[1:] {
		chunk := <-b.inFlightChunks[0]
		if chunk.err != nil {
			b.inFlightChunks = nil
			return chunk.err
		}
		for _, index := range chunk.countedPending {
			b.countedPendingIndexes[index] = true
		}
		for _, amount := range chunk.deferredAmounts {
			// A pending decision changes together with its approval, unless the policy changed between the two.
			// A pending decision before resumeIndex is assumed to be counted already.
			if !b.countedPendingIndexes[amount.pendingIndex] && amount.pendingIndex >= b.resumeIndex {
				chunk.ChangedDecisions.AddAmount(amount.resource)
			}
			delete(b.countedPendingIndexes, amount.pendingIndex)
		}
		b.result.MergePage(&chunk.BacktestResult)
		b.freeBuffers = append(b.freeBuffers, chunk.buffer)
	}
	return nil
}

func (b *Backtest) evaluateChunk(lines []byte, result *chunkResult) error {
	for line := range bytes.Lines(lines) {
		if !ledger.IsDecisionText(line) {
			continue
		}
		if err := b.evaluateEntry(line[:len(line)-1], result); err != nil {
			return wire.Problemf(jsonvalue.CodeInvalidJSON, "a decision entry cannot be decoded (%v); run parmanactl audit verify to find its index", err)
		}
	}
	return nil
}

// evaluateEntry adds the entry encoded in text to result, if it is a decision in the draft's scope.
func (b *Backtest) evaluateEntry(text []byte, result *chunkResult) error {
	entry, rawRequest, err := ledger.SplitEntry(text)
	if err != nil || entry.Decision == nil || !b.isInScope(entry.Decision) {
		return err
	}
	result.DecisionCount++
	if !b.canChange(&entry.Decision.Response) {
		result.NotApplicableCount++
		return nil
	}
	request, hasApprovals, err := rawRequest.DecodeWithoutApprovals()
	if err != nil {
		return err
	}
	entry.Decision.Request = request
	if b.isGuard {
		b.evaluateGuard(entry, result)
	} else {
		b.evaluatePolicy(entry, hasApprovals, result)
	}
	return nil
}

// isInScope reports whether the draft covers decision, or the document that the draft replaces contributed to it.
func (b *Backtest) isInScope(decision *ledger.Decision) bool {
	if b.isGuard {
		// decision.Effect is the tool's effect at the time of the decision.
		isCovered := b.guard != nil && b.guard.CoversAction(decision.Action, decision.Effect) && b.guard.CoversAgent(decision.Agent)
		return isCovered || slices.ContainsFunc(decision.Response.Guards, b.isReplacedGuard)
	}
	return b.policyCovers(decision.Action) || decision.Response.Policy.ID == b.documentName
}

// canChange reports whether a document of the draft's kind can change the recorded response.
func (b *Backtest) canChange(recordedResponse *wire.DecisionResponse) bool {
	if b.isGuard {
		return recordedResponse.Outcome != wire.Reject || recordedResponse.Code == wire.CodeGuardDenied
	}
	return slices.Contains(policyDependentCodes, recordedResponse.Code)
}

// recordChange adds to result a decision whose outcome would become newOutcome.
func (b *Backtest) recordChange(entry *ledger.Entry, newOutcome wire.Outcome, sample wire.Sample, result *chunkResult) {
	recordedOutcome := entry.Decision.Response.Outcome
	pendingIndex := entry.Decision.OpenedAtIndex
	change := result.GetOutcomeChange(recordedOutcome, newOutcome)
	change.Count++
	result.ChangedDecisions.Count++
	if recordedOutcome == wire.Pending && pendingIndex != 0 {
		return // The agent resubmitted a request that was already pending.
	}
	change.AddAmount(sample.ResourceRef)
	change.Samples = wire.SelectLargestSamples(change.Samples, sample)
	if recordedOutcome == wire.Approve && pendingIndex >= b.periodStartIndex && pendingIndex != 0 {
		result.deferredAmounts = append(result.deferredAmounts, deferredAmount{pendingIndex: pendingIndex, resource: sample.ResourceRef})
		return
	}
	result.ChangedDecisions.AddAmount(sample.ResourceRef)
	if recordedOutcome == wire.Pending {
		result.countedPending = append(result.countedPending, entry.Index)
	}
}

// listAwaitedSignals returns the approval signals that response is pending on.
func listAwaitedSignals(response *wire.DecisionResponse) (signals []string) {
	if response.Pending != nil {
		for _, requirement := range response.Pending.Requirements {
			if requirement.Signal != "" {
				signals = append(signals, requirement.Signal)
			}
		}
	}
	return signals
}

// selectResource returns the resource that represents decision in a sample. It prefers a recorded resource with
// an amount, then a resource with an amount that the draft policy names, then the first resource.
func (b *Backtest) selectResource(decision *ledger.Decision) wire.ResourceRef {
	resources := decision.Subjects
	if b.policy != nil && !slices.ContainsFunc(resources, wire.ResourceRef.HasAmount) {
		resources = slices.Concat(resources, b.policy.ListResources(decision.Request, engine.AllSignals))
	}
	if len(resources) == 0 {
		return wire.ResourceRef{}
	}
	resource := resources[max(0, slices.IndexFunc(resources, wire.ResourceRef.HasAmount))]
	if !resource.HasAmount() {
		resource.Value = jsonvalue.Value{}
	}
	return resource
}
