package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// VerifiedEvidence is evidence that passed VerifyEvidence. It proves nothing about omitted entries, such as a
// second use of an approval; only a complete export does.
type VerifiedEvidence struct {
	Deployment jsonvalue.Digest `json:"deployment"`
	Founders   []wire.Person    `json:"founders"`
	// LogSize is the size of the checkpoint that covers every entry.
	LogSize       int64   `json:"logSize"`
	SampleIndexes []int64 `json:"sample"`
	// Entries contains the sampled entries and their dependencies, by index.
	Entries map[int64]*ledger.Entry `json:"-"`
	// states lists the states that the replay produced. Their passkeys verify the entries' envelopes.
	states []*statemachine.State
}

func (v *VerifiedEvidence) verifyEnvelope(envelope wire.Envelope) (signedStatement *approvals.Signed, err error) {
	for _, state := range slices.Backward(v.states) {
		if signedStatement, err = state.VerifyEnvelope(envelope); err == nil || !envelope.IsPasskey() {
			break
		}
	}
	return signedStatement, err
}

// evidenceRecords implements statemachine.Records with the entries and root hashes in evidence.
type evidenceRecords struct {
	store.Reader
	textsByIndex map[int64][]byte
	roots        map[int64]tlog.Hash
}

func (e evidenceRecords) ReadEntry(index int64) ([]byte, error) { return e.textsByIndex[index], nil }
func (e evidenceRecords) ComputeRoot(treeSize int64) (tlog.Hash, error) {
	return e.roots[treeSize], nil
}

// VerifyEvidence verifies that each entry of evidence is in deployment's log, and replays each sampled permit
// under the configuration changes in evidence.
func VerifyEvidence(ctx context.Context, evidence *wire.Evidence, deployment jsonvalue.Digest) (*VerifiedEvidence, error) {
	if len(evidence.Entries) == 0 || evidence.Entries[0].EntryIndex != 0 {
		return nil, NewFailuref(0, Integrity, "the evidence does not start with entry 0")
	}
	genesisText := []byte(evidence.Entries[0].Text)
	genesis, err := parseGenesis(genesisText, deployment)
	if err != nil {
		return nil, err
	}
	tree, err := ledger.VerifyCheckpoint([]byte(evidence.Checkpoint), genesis.LogKey)
	if err != nil {
		return nil, NewFailuref(0, Integrity, "%v", err)
	}
	verifiedEvidence := &VerifiedEvidence{Deployment: jsonvalue.ComputeDigest(genesisText), Founders: genesis.Founders, LogSize: tree.N, SampleIndexes: evidence.SampleIndexes, Entries: map[int64]*ledger.Entry{}}
	records, err := verifiedEvidence.checkProofs(evidence, tree.Tree)
	if err != nil {
		return nil, err
	}
	if err := verifiedEvidence.checkReplacements(&tree); err != nil {
		return nil, err
	}
	return verifiedEvidence, RunWithTemporaryStore(func(temporaryStore store.Store) error {
		return temporaryStore.Update(ctx, func(writer store.Writer) error { return verifiedEvidence.replayEntries(evidence, records, writer) })
	})
}

func (v *VerifiedEvidence) checkProofs(evidence *wire.Evidence, tree tlog.Tree) (records evidenceRecords, err error) {
	records = evidenceRecords{textsByIndex: map[int64][]byte{}, roots: map[int64]tlog.Hash{}}
	for i, e := range evidence.Entries {
		text := []byte(e.Text)
		if i > 0 && e.EntryIndex <= evidence.Entries[i-1].EntryIndex || tlog.CheckRecord(convertHashes[tlog.Hash](e.Proof), tree.N, tree.Hash, e.EntryIndex, tlog.RecordHash(text)) != nil {
			return records, NewFailuref(e.EntryIndex, Integrity, "the inclusion proof does not match the checkpoint at size %d", tree.N)
		}
		if v.Entries[e.EntryIndex], err = ledger.DecodeEntry(text); err != nil {
			return records, NewFailuref(e.EntryIndex, Integrity, "the entry cannot be parsed: %v", err)
		}
		records.textsByIndex[e.EntryIndex] = text
	}
	for _, t := range evidence.Trees {
		if tlog.CheckTree(convertHashes[tlog.Hash](t.Proof), tree.N, tree.Hash, t.Size, t.Root) != nil {
			return records, NewFailuref(t.Size-1, Integrity, "the consistency proof from size %d does not match the checkpoint at size %d", t.Size, tree.N)
		}
		records.roots[t.Size] = t.Root
	}
	for _, index := range v.SampleIndexes {
		if v.Entries[index] == nil {
			return records, NewFailuref(index, Integrity, "the entry is in the sample, but missing from the evidence")
		}
	}
	return records, nil
}

func (v *VerifiedEvidence) replayEntries(evidence *wire.Evidence, records evidenceRecords, writer store.Writer) error {
	replayedIndexes := v.selectReplayedIndexes()
	records.Reader = writer
	r := replayer{isEvidence: true}
	for _, e := range evidence.Entries {
		entryRecord := &decodedEntry{index: e.EntryIndex, text: records.textsByIndex[e.EntryIndex], leafHash: tlog.RecordHash(records.textsByIndex[e.EntryIndex])}
		entryRecord.decode(r.state)
		if entryRecord.err == nil && !replayedIndexes[entryRecord.index] {
			if err := r.checkUnreplayedEntry(entryRecord, records); err != nil {
				return err
			}
			continue
		}
		writeSet, err := r.applyEntry(entryRecord, records)
		if err == nil && entryRecord.Entry.Decision != nil && entryRecord.Entry.Decision.Response.IsPermit() {
			err = checkDecision(r.state.Rules, entryRecord.index, entryRecord.Entry.Decision, writeSet.Entry.Decision)
		}
		if err == nil {
			err = store.ApplyWrites(writer, writeSet.Writes)
		}
		if err != nil {
			return err
		}
		if writeSet.State != nil {
			v.states = append(v.states, writeSet.State)
		}
	}
	return nil
}

// checkUnreplayedEntry runs the checks that depend on no other request, for an entry that is not replayed.
func (r *replayer) checkUnreplayedEntry(entryRecord *decodedEntry, records evidenceRecords) error {
	if entryRecord.Statement != nil {
		view := statemachine.NewReplayView(r.state, records, entryRecord.Entry, evidenceHistory{entry: entryRecord.Entry})
		if err := view.PrepareStatement(entryRecord.Statement); err != nil {
			return NewFailuref(entryRecord.index, getInvariant(entryRecord.Entry), "replay rejects the entry: %v", err)
		}
	} else if d := entryRecord.Entry.Decision; d != nil && (len(d.SignedBy) > 0 || d.Action != d.Request.Action || d.Digest != d.Request.Digest()) {
		return NewFailuref(entryRecord.index, Determinism, "the decision's summary fields do not match its request")
	}
	return nil
}

// selectReplayedIndexes selects each permit with its dependencies, each standalone change, and each step-up whose
// proposal is in the evidence.
func (v *VerifiedEvidence) selectReplayedIndexes() map[int64]bool {
	selectedIndexes := map[int64]bool{0: true}
	proposalIndexesByID := map[wire.ID]int64{}
	for _, entry := range v.ListEntries() {
		switch event := events.DescribeEntry(entry); {
		case event.Outcome.IsPermit():
			for _, index := range append(listDependencies(entry.Decision), entry.Index) {
				selectedIndexes[index] = true
			}
		case event.Type == string(approvals.TypeProposal):
			proposalIndexesByID[event.Proposal] = entry.Index
		case isStandaloneChange(entry):
			selectedIndexes[entry.Index] = true
		case event.Type == string(approvals.TypeStepUp) && proposalIndexesByID[event.Proposal] > 0:
			selectedIndexes[entry.Index] = true
			selectedIndexes[proposalIndexesByID[event.Proposal]] = true
		}
	}
	return selectedIndexes
}

// ListEntries returns the entries, oldest first.
func (v *VerifiedEvidence) ListEntries() (entries []*ledger.Entry) {
	for _, index := range slices.Sorted(maps.Keys(v.Entries)) {
		entries = append(entries, v.Entries[index])
	}
	return entries
}

// BuildFiles returns the evidence as files for standard tools, by file name. Each signed statement is NAME.json,
// with NAME.json.sig or NAME.json.webauthn. Every key that the evidence enrolls is in allowed_signers or passkeys.
func (v *VerifiedEvidence) BuildFiles() map[string]string {
	files := map[string]string{}
	addSigner := func(person wire.Person) {
		for _, line := range person.Keys {
			key, _ := approvals.ParseKey(line)
			file := "allowed_signers"
			line := fmt.Sprintf("%s namespaces=%q %s\n", person.Name, approvals.Namespace, key.Line)
			if key.Passkey != nil {
				file = "passkeys"
				line = person.Name + " " + key.Line + "\n"
			}
			if !strings.Contains("\n"+files[file], "\n"+line) {
				files[file] += line
			}
		}
	}
	for _, founder := range v.Founders {
		addSigner(founder)
	}
	replayedIndexes := v.selectReplayedIndexes()
	for _, entry := range v.ListEntries() {
		for i, envelope := range ListEnvelopes(entry) {
			statement, err := v.verifyEnvelope(envelope)
			if err != nil {
				continue // an invalid signature, in a request that was denied because of it
			}
			name := fmt.Sprintf("%d-%s-%d.json", entry.Index, statement.Type, i+1)
			files[name] = envelope.Statement
			if envelope.IsPasskey() {
				assertion, _ := jsonvalue.Encode(envelope.WebAuthn)
				files[name+".webauthn"] = assertion.String()
			} else {
				files[name+".sig"] = envelope.SSHSig
			}
			if entry.Statement == nil || entry.Statement.Document.IsZero() {
				continue
			}
			files[fmt.Sprintf("%d-document.json", entry.Index)] = entry.Statement.Document.String()
			if document, err := validator.ReloadDocument(statement.Kind, entry.Statement.Document); err == nil && document.Person != nil && replayedIndexes[entry.Index] {
				addSigner(*document.Person)
			}
		}
	}
	return files
}
