package statemachine

import (
	"slices"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// checkBase rejects change unless change.Replaces is the digest of the active document. Digests from before a
// self-revocation also match; otherwise a person could invalidate every proposal about themselves by revoking a
// key.
func (s *State) checkBase(change wire.Change) error {
	var activeDigest jsonvalue.Digest
	if currentDocument := s.findDocument(change.Kind, change.Name); currentDocument != nil {
		activeDigest = currentDocument.Digest
		if slices.Contains(currentDocument.record.PreviousDigests, change.Replaces) {
			activeDigest = change.Replaces
		}
	}
	switch {
	case activeDigest != change.Replaces:
		return wire.Problemf(wire.CodeProposalStale, "the active %s %s is not the version that this proposal replaces; propose the change again", change.Kind, hint.QuoteText(change.Name))
	case change.Digest == change.Replaces:
		return wire.Problemf(wire.CodeChangeRejected, "the proposal changes nothing: the %s %s is already in the proposed state", change.Kind, hint.QuoteText(change.Name))
	}
	return nil
}

// checkChange validates change against the current state, at proposal and again at approval. document is nil for a
// retirement.
func (v *View) checkChange(change wire.Change, document *validator.LoadedDocument) error {
	if change.Kind == wire.KindVoid {
		return v.checkVoidChange(change, document)
	}
	if err := v.State.checkBase(change); err != nil {
		return err
	}
	if document != nil {
		if err := v.checkConflicts(document); err != nil {
			return err
		}
	}
	if change.Kind != wire.KindPerson {
		return nil
	}
	people := slices.DeleteFunc(v.State.ListPeople(), func(p wire.Person) bool { return p.Name == change.Name })
	if document != nil {
		people = append(people, *document.Person)
	}
	if !findGovernanceRoles(people).canGovernWithout("") {
		return wire.Problemf(wire.CodeChangeRejected, "the change would leave no maker and checker who are different people; enroll another maker or checker first")
	}
	return nil
}

// checkConflicts rejects document if it conflicts with an active document, a revoked credential or an approved
// version.
func (v *View) checkConflicts(document *validator.LoadedDocument) error {
	if conflictingDocument := v.State.documents[document.Kind][fold.FoldCase(document.Name)]; conflictingDocument != nil && conflictingDocument.Name != document.Name {
		return wire.Problemf(wire.CodeChangeRejected, "the name %s differs only in case from the %s %s; choose another name", document.Name, conflictingDocument.Kind, conflictingDocument.Name)
	}
	for _, id := range listCredentialIDs(document) {
		switch enrolledCredential, isEnrolled := v.State.credentials[id]; {
		case enrolledCredential.IsRevoked:
			return wire.Problemf(wire.CodeChangeRejected, "%s was revoked and cannot be enrolled again; use a new key or token", id)
		case isEnrolled && enrolledCredential.Owner != document.Name:
			return wire.Problemf(wire.CodeChangeRejected, "%s already belongs to %s; a key or token has one owner", id, enrolledCredential.Owner)
		}
	}
	if document.Freeze != nil && strings.Trim(document.Name, "0123456789") == "" {
		return wire.Problemf(wire.CodeChangeRejected, "a numeric freeze name is reserved for a freeze statement, which can only be lifted; choose a name that is not a number")
	}
	if key := getVersionKey(document); key != nil {
		if approvedDigest := v.getRow(versionTable, key); approvedDigest != nil && jsonvalue.Digest(approvedDigest) != document.Digest {
			return wire.Problemf(wire.CodeChangeRejected, "%s %s was approved with different content, and a version is immutable; raise its version", document.Name, document.GetVersion())
		}
	}
	if document.Policy == nil {
		return nil
	}
	for _, action := range document.Policy.Actions {
		if otherPolicy := v.State.policiesByAction[action]; otherPolicy != nil && otherPolicy.Name != document.Name {
			return wire.Problemf(wire.CodeChangeRejected, "the action %s is governed by the policy %s, and can have only one policy; change or retire that policy first", action, otherPolicy.Name)
		}
	}
	return nil
}

// getVersionKey returns the key of document in versionTable, or nil for a kind that has no versions.
func getVersionKey(document *validator.LoadedDocument) []byte {
	version := document.GetVersion()
	if version == "" {
		return nil
	}
	if document.Kind == wire.KindPolicy {
		return joinKey(document.Name, version) // the stored key of a policy has no kind
	}
	return joinKey(document.Name, version, string(document.Kind))
}

// replaceDocument activates document under kind and name, or retires the active document if document is nil.
func (t *Txn) replaceDocument(kind wire.DocumentKind, name string, document *validator.LoadedDocument, maker, checker string) {
	nextState := t.State.cloneForUpdate(kind, t.Index)
	key := joinKey(string(kind), name)
	var formerCredentials []string
	oldDocument := t.State.findDocument(kind, name)
	if oldDocument != nil {
		formerCredentials = listCredentialIDs(&oldDocument.LoadedDocument)
		nextState.removeDocument(oldDocument)
	}
	if document == nil {
		t.deleteRow(documentTable, key)
		if kind == wire.KindFreeze && nextState.lastRestore.EntryIndex > 0 && name == FormatFreezeName(nextState.lastRestore.EntryIndex) {
			t.setRestorePoint(nextState, nextState.lastRestore.EntryIndex)
		}
		if kind == wire.KindFreeze {
			t.confirmClockReset(nextState, name)
		}
		if kind == wire.KindAgent {
			startKey, endKey := getWaitingRange(name)
			t.expireOpenRequests(startKey, endKey, false) // otherwise a new agent with this name would inherit the requests
		}
	} else {
		record := wire.DocumentRecord{Kind: kind, Name: name, Digest: document.Digest, EntryIndex: t.Index, Since: t.Now, Maker: maker, Checker: checker}
		if oldDocument != nil && checker == "" {
			record.PreviousDigests = append(slices.Clone(oldDocument.record.PreviousDigests), oldDocument.Digest)
		}
		t.putRow(documentTable, key, t.encodeRecord(record))
		nextState.addDocument(newActiveDocument(document, record))
		if key := getVersionKey(document); key != nil {
			t.putRow(versionTable, key, []byte(document.Digest))
		}
	}
	for _, id := range formerCredentials {
		if enrolledCredential := nextState.credentials[id]; enrolledCredential.IsRevoked {
			t.putRow(revokedTable, []byte(id), t.encodeRecord(enrolledCredential))
		}
	}
	t.writeSet.State = nextState
}

// removeKeys returns a copy of a person's document without the keys for which shouldRemove returns true.
func (t *Txn) removeKeys(document *validator.LoadedDocument, shouldRemove func(fingerprint string) bool) (*validator.LoadedDocument, error) {
	person := *document.Person
	person.Keys = slices.DeleteFunc(slices.Clone(person.Keys), func(line string) bool { return shouldRemove(approvals.ComputeFingerprints([]string{line})[0]) })
	if len(person.Keys) == len(document.Person.Keys) {
		return document, nil
	}
	value, err := jsonvalue.Encode(person)
	if err != nil {
		return nil, err
	}
	if document, err = validator.ReloadWithRules(t.State.Rules, wire.KindPerson, value); err == nil {
		t.storeDocumentText(document)
	}
	return document, err
}

func (t *Txn) storeDocumentText(document *validator.LoadedDocument) {
	t.putRow(textTable, []byte(document.Digest), document.Value.AppendCanonical(nil))
}

// getDocumentText returns the stored document with digest, or the zero Value if digest is empty.
func (v *View) getDocumentText(digest jsonvalue.Digest) jsonvalue.Value {
	if digest == "" {
		return jsonvalue.Value{}
	}
	value, err := jsonvalue.Parse(v.getRow(textTable, []byte(digest)))
	v.recordFailure(err)
	return value
}
