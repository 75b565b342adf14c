package audit

import (
	"maps"
	"slices"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Limits on one evidence file.
const (
	MaxSample        = 500
	maxEvidenceBytes = 32 << 20
)

// GatherEvidence returns the evidence for the entries at sampleIndexes: those entries, the signatures on which they
// depend, the latest result and any void of each permit, and every earlier change to their policies, their agents,
// or any person, source, tool, guard or freeze. The evidence contains no other request.
func GatherEvidence(log Log, sampleIndexes []int64) (*wire.Evidence, error) {
	if len(sampleIndexes) == 0 || len(sampleIndexes) > MaxSample {
		return nil, wire.Problemf(jsonvalue.CodeLimitExceeded, "specify 1 to %d entry indexes", MaxSample)
	}
	sampleIndexes = slices.Compact(slices.Sorted(slices.Values(sampleIndexes)))
	governanceEvents, err := readGovernance(log)
	if err != nil {
		return nil, err
	}
	selectedIndexes := map[int64]bool{0: true}
	scope := evidenceScope{documents: map[wire.Change]bool{}, actions: map[string]bool{}}
	for _, index := range sampleIndexes {
		if err := selectEntry(log, index, scope, selectedIndexes); err != nil {
			return nil, err
		}
	}
	selectGovernance(governanceEvents, findLastGovernanceIndex(governanceEvents, sampleIndexes[len(sampleIndexes)-1], scope), scope, selectedIndexes)
	return buildEvidence(log, sampleIndexes, slices.Sorted(maps.Keys(selectedIndexes)))
}

// listDependencies returns the indexes of the earlier entries on which decision depends, if it is a permit.
func listDependencies(decision *ledger.Decision) (entryIndexes []int64) {
	if decision.Response.IsPermit() && decision.OpenedAtIndex > 0 {
		entryIndexes = append(entryIndexes, decision.OpenedAtIndex)
		for _, signature := range decision.SignedBy {
			entryIndexes = append(entryIndexes, signature.EntryIndex, signature.SourceFactsIndex)
		}
	}
	return entryIndexes
}

// evidenceScope contains the documents whose changes a sample needs, and the actions whose policies it needs.
type evidenceScope struct {
	documents map[wire.Change]bool
	actions   map[string]bool
}

var alwaysIncludedKinds = []wire.DocumentKind{wire.KindPerson, wire.KindFreeze, wire.KindSource, wire.KindTool, wire.KindGuard}

func getDocumentKey(change wire.Change) wire.Change {
	return wire.Change{Kind: change.Kind, Name: change.Name}
}

// selectEntry adds index to selectedIndexes, with the entry's dependencies other than governance entries, and adds the
// documents on which the entry depends to scope.
func selectEntry(log Log, index int64, scope evidenceScope, selectedIndexes map[int64]bool) error {
	entry, err := ReadEntry(log, index, ledger.DecodeSummary)
	if err != nil {
		return err
	}
	event := events.DescribeEntry(entry)
	selectedIndexes[index] = true
	scope.documents[getDocumentKey(event.Change)] = true
	if event.Change.Kind == wire.KindVoid && 0 < event.Decision && event.Decision < index {
		return selectEntry(log, event.Decision, scope, selectedIndexes)
	}
	if entry.Decision == nil {
		return nil
	}
	scope.documents[wire.Change{Kind: wire.KindAgent, Name: event.Agent}] = true
	scope.actions[event.Action] = true
	scope.documents[wire.Change{Kind: wire.KindVoid, Name: strconv.FormatInt(index, 10)}] = true
	for _, dependencyIndex := range listDependencies(entry.Decision) {
		selectedIndexes[dependencyIndex] = true
	}
	resultIndex, err := log.GetResultIndex(index)
	selectedIndexes[resultIndex] = true
	return err
}

// governanceEvent is a governance entry without its document.
type governanceEvent struct {
	wire.Event
	// actions lists the actions of a proposed policy.
	actions            []jsonvalue.Value
	isStandaloneChange bool
}

func readGovernance(log Log) (governanceEvents []governanceEvent, err error) {
	indexes, err := log.ListGovernanceIndexes()
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		entry, err := ReadEntry(log, index, ledger.DecodeSummary)
		if err != nil {
			return nil, err
		}
		event := governanceEvent{Event: events.DescribeEntry(entry), isStandaloneChange: isStandaloneChange(entry)}
		if event.Change.Kind == wire.KindPolicy {
			event.actions = entry.Statement.Document.Get("actions").Items()
		}
		governanceEvents = append(governanceEvents, event)
	}
	return governanceEvents, nil
}

// findLastGovernanceIndex returns the index up to which evidence needs governance entries: lastSampleIndex, or a later
// void of a sampled permit, or a later key replacement, on which the checkpoint depends.
func findLastGovernanceIndex(governanceEvents []governanceEvent, lastSampleIndex int64, scope evidenceScope) int64 {
	lastIndex := lastSampleIndex
	for _, event := range governanceEvents {
		isRelevantVoid := event.Change.Kind == wire.KindVoid && scope.documents[getDocumentKey(event.Change)]
		if isRelevantVoid || event.Type == wire.EventKeyReplacement {
			lastIndex = max(lastIndex, event.Entry)
		}
	}
	return lastIndex
}

func selectGovernance(governanceEvents []governanceEvent, lastIndex int64, scope evidenceScope, selectedIndexes map[int64]bool) {
	proposalIndexesByID := map[wire.ID]int64{}
	stepUps := []wire.Event{}
	for _, event := range governanceEvents {
		switch {
		case event.Entry > lastIndex:
		case event.Type == string(approvals.TypeProposal):
			proposalIndexesByID[event.Proposal] = event.Entry
			// An action's policy may have been replaced while a request was pending.
			if scope.actions[event.Change.Name] && event.Change.Kind != wire.KindVoid || slices.ContainsFunc(event.actions, func(action jsonvalue.Value) bool { return scope.actions[action.Text()] }) {
				scope.documents[getDocumentKey(event.Change)] = true
			}
		case event.Type == string(approvals.TypeStepUp):
			stepUps = append(stepUps, event.Event)
		case event.isStandaloneChange:
			selectedIndexes[event.Entry] = true
		}
	}
	for _, event := range stepUps {
		if slices.Contains(alwaysIncludedKinds, event.Change.Kind) || scope.documents[getDocumentKey(event.Change)] {
			selectedIndexes[event.Entry] = true
			selectedIndexes[proposalIndexesByID[event.Proposal]] = true
		}
	}
}

func buildEvidence(log Log, sampleIndexes, selectedIndexes []int64) (*wire.Evidence, error) {
	evidence := &wire.Evidence{SampleIndexes: sampleIndexes, Checkpoint: log.Checkpoint()}
	byteCount := 0
	witnessedSizes := map[int64]bool{}
	for _, index := range selectedIndexes {
		evidenceEntry := wire.EvidenceEntry{EntryIndex: index}
		entry, err := ReadEntry(log, index, func(text []byte) (*ledger.Entry, error) {
			evidenceEntry.Text = string(text)
			return ledger.DecodeEntry(text)
		})
		if err != nil {
			return nil, err
		}
		byteCount += len(evidenceEntry.Text)
		if byteCount > maxEvidenceBytes {
			return nil, wire.Problemf(jsonvalue.CodeLimitExceeded, "the evidence would exceed 32 MiB; specify fewer entries, or use an export")
		}
		proof, err := tlog.ProveRecord(log.Size(), index, log)
		if err != nil {
			return nil, err
		}
		evidenceEntry.Proof = convertHashes[[32]byte](proof)
		evidence.Entries = append(evidence.Entries, evidenceEntry)
		for _, envelope := range ListEnvelopes(entry) {
			if witnessedSize := events.ParseStatement(envelope).Checkpoint.Size; 0 < witnessedSize && witnessedSize <= index {
				witnessedSizes[witnessedSize] = true
			}
		}
	}
	for _, witnessedSize := range slices.Sorted(maps.Keys(witnessedSizes)) {
		root, err := tlog.TreeHash(witnessedSize, log)
		if err != nil {
			return nil, err
		}
		proof, err := tlog.ProveTree(log.Size(), witnessedSize, log)
		if err != nil {
			return nil, err
		}
		evidence.Trees = append(evidence.Trees, wire.EvidenceTree{Size: witnessedSize, Root: root, Proof: convertHashes[[32]byte](proof)})
	}
	return evidence, nil
}

func convertHashes[To, From ~[32]byte](hashes []From) []To {
	convertedHashes := make([]To, len(hashes))
	for i, hash := range hashes {
		convertedHashes[i] = To(hash)
	}
	return convertedHashes
}
