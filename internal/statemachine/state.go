package statemachine

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// State is an immutable snapshot of the active documents.
type State struct {
	Deployment jsonvalue.Digest
	// Revision is the index of the entry that produced this state.
	Revision int64
	// Rules is the active semantics.
	Rules *semantics.Rules

	// sharedRevision is the revision of the latest change that can affect every request. It may be later than that.
	sharedRevision int64
	documents      map[wire.DocumentKind]map[string]*activeDocument // by folded name
	// credentials contains every key fingerprint and token hash that was ever enrolled.
	credentials      map[string]credential
	policiesByAction map[string]*activeDocument
	lastRestore      restorePoint
	versions         []versionChange
	clockResets      ledger.ResetPoints
	// guardsByAction caches the guards that cover each action, so that a decision does not scan all guards.
	guardsByAction *sync.Map
}

type credential struct {
	Kind      wire.DocumentKind `json:"kind"`
	Owner     string            `json:"owner"`
	IsRevoked bool              `json:"revoked"`
	// IsProvisional is true for a self-revoked key, until an approved new key makes the revocation final.
	IsProvisional bool `json:"provisional,omitzero"`
	// Passkey is retained after revocation, so that an approval signed with it is still recognized as consumed.
	Passkey *approvals.Passkey `json:"passkey,omitzero"`
}

func newState(deployment jsonvalue.Digest, revision int64) *State {
	state := &State{
		Deployment: deployment, Revision: revision, sharedRevision: revision, Rules: semantics.GetRules(1),
		documents:        map[wire.DocumentKind]map[string]*activeDocument{},
		credentials:      map[string]credential{},
		policiesByAction: map[string]*activeDocument{},
		guardsByAction:   new(sync.Map),
	}
	for _, kind := range validator.ListDocumentKinds() {
		state.documents[kind] = map[string]*activeDocument{}
	}
	return state
}

// cloneForUpdate returns a copy of s at revision, in which the documents of kind may be modified.
func (s *State) cloneForUpdate(kind wire.DocumentKind, revision int64) *State {
	nextState := *s
	nextState.Revision = revision
	if kind != wire.KindPolicy && kind != wire.KindAgent && kind != wire.KindPlaybook {
		nextState.sharedRevision = revision
	}
	nextState.guardsByAction = new(sync.Map)
	nextState.documents = maps.Clone(s.documents)
	nextState.documents[kind] = maps.Clone(s.documents[kind])
	if kind == wire.KindPolicy {
		nextState.policiesByAction = maps.Clone(s.policiesByAction)
	} else {
		nextState.credentials = maps.Clone(s.credentials)
	}
	return &nextState
}

func (s *State) addDocument(document *activeDocument) {
	s.documents[document.Kind][fold.FoldCase(document.Name)] = document
	for i, id := range listCredentialIDs(&document.LoadedDocument) {
		enrolledCredential := credential{Kind: document.Kind, Owner: document.Name}
		if document.Person != nil {
			key, _ := approvals.ParseKey(document.Person.Keys[i])
			enrolledCredential.Passkey = key.Passkey
		}
		s.credentials[id] = enrolledCredential
	}
	for _, action := range document.actions {
		s.policiesByAction[action] = document
	}
}

func (s *State) removeDocument(document *activeDocument) {
	delete(s.documents[document.Kind], fold.FoldCase(document.Name))
	for _, id := range listCredentialIDs(&document.LoadedDocument) {
		s.credentials[id] = credential{Kind: document.Kind, Owner: document.Name, IsRevoked: true, Passkey: s.credentials[id].Passkey}
	}
	for _, action := range document.actions {
		delete(s.policiesByAction, action)
	}
}

// listCredentialIDs returns a person's key fingerprints or an agent's token hashes, in document order.
func listCredentialIDs(document *validator.LoadedDocument) (ids []string) {
	if document.Person != nil {
		ids = approvals.ComputeFingerprints(document.Person.Keys)
	}
	if document.Agent != nil {
		for _, token := range document.Agent.Tokens {
			ids = append(ids, string(token.Hash))
		}
	}
	return ids
}

// findDocument returns the active document of kind with exactly this name, or nil.
func (s *State) findDocument(kind wire.DocumentKind, name string) *activeDocument {
	if document := s.documents[kind][fold.FoldCase(name)]; document != nil && document.Name == name {
		return document
	}
	return nil
}

// GetDocument returns the active document with kind and name.
func (s *State) GetDocument(kind wire.DocumentKind, name string) (*wire.DocumentRecord, error) {
	document := s.findDocument(kind, name)
	if document == nil {
		return nil, s.newNotFoundProblem(kind, name)
	}
	record := document.record
	record.Document = document.parseValue()
	return &record, nil
}

func (s *State) newNotFoundProblem(kind wire.DocumentKind, name string) error {
	var names []string
	// Every proposal of a new document first looks its name up, so spelling suggestions are skipped above 500
	// documents.
	if s.CountDocuments(kind) <= 500 {
		for _, otherRecord := range s.ListDocuments(kind) {
			names = append(names, otherRecord.Name)
		}
	}
	return wire.Problemf(wire.CodeNotFound, "no %s named %s is active; %s", kind, hint.QuoteText(name), hint.SuggestName(name, names, "list the documents to see their names"))
}

// CountDocuments returns the number of active documents of kind.
func (s *State) CountDocuments(kind wire.DocumentKind) int { return len(s.documents[kind]) }

// GetLoadedDocument returns the compiled form of the active document with kind and name, without its text, or nil.
func (s *State) GetLoadedDocument(kind wire.DocumentKind, name string) *validator.LoadedDocument {
	if document := s.findDocument(kind, name); document != nil {
		loadedDocument := document.LoadedDocument
		loadedDocument.Policy = document.getPolicy()
		return &loadedDocument
	}
	return nil
}

// ListDocuments returns the active documents of kind, sorted by name, without their texts.
func (s *State) ListDocuments(kind wire.DocumentKind) []wire.DocumentRecord {
	records := make([]wire.DocumentRecord, 0, len(s.documents[kind]))
	for _, name := range slices.Sorted(maps.Keys(s.documents[kind])) {
		records = append(records, s.documents[kind][name].record)
	}
	return records
}

// ListPeople returns the enrolled people, sorted by name.
func (s *State) ListPeople() []wire.Person {
	var people []wire.Person
	for _, record := range s.ListDocuments(wire.KindPerson) {
		people = append(people, *s.findDocument(wire.KindPerson, record.Name).Person)
	}
	return people
}

func isUnexpired(expiresAt, now time.Time) bool { return expiresAt.IsZero() || now.Before(expiresAt) }
