package validator

import (
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// registeredKinds is the registry of document kinds, in display order. To add a kind, declare its Kind in a
// new kind_NAME.go file and add one line here.
var registeredKinds = []*Kind{
	policyKind,
	guardKind,
	toolKind,
	playbookKind,
	personKind,
	agentKind,
	sourceKind,
	webhookKind,
	freezeKind,
	voidKind,
}

// Kind describes one kind of document: how to validate, compile and list it.
// Name, PluralTitle, Description, NameField and Schema are required. A registered Kind must not be modified.
type Kind struct {
	// Name identifies the kind in the ledger, in URLs and in commands. It can never change.
	Name wire.DocumentKind
	// PluralTitle is the heading of a list of documents, such as "Policies".
	PluralTitle string
	// Description is one line of help text, without a final period.
	Description string
	// NameField is the top-level JSON field that contains a document's name.
	NameField string
	// VersionField is the top-level JSON field that contains a document's version, or "" for an unversioned kind.
	VersionField string
	// IsAppliedOnce is true if an approved document is applied once and never becomes active.
	IsAppliedOnce bool
	// Schema is the JSON Schema. Its descriptions appear in error messages, so each must complete "FIELD must be".
	Schema []byte

	// CheckLimits runs first, and reports a document that is too large to validate. An error skips all other checks.
	CheckLimits func(report *Report, document jsonvalue.Value)
	// CheckDocument reports the semantic errors that Schema cannot express. It also runs on a document that violates
	// Schema, so it must accept any JSON value.
	CheckDocument func(report *Report, document jsonvalue.Value)
	// CompileDocument decodes canonicalJSON and stores the result in document. Replay runs CompileDocument without the
	// checks, so it must accept every document that was ever valid under document.Rules. See DecodeSpec.
	CompileDocument func(document *LoadedDocument, canonicalJSON []byte) error

	// Columns are the columns of a list of documents, after the name. Package render supplies a default.
	Columns []Column
}

// Column is one column of a list of documents.
type Column struct {
	Title string
	// FormatCell returns the unescaped text of the column for document.
	FormatCell func(document *LoadedDocument) string
}

// versionColumn is the column that every versioned kind lists first.
var versionColumn = Column{Title: "Version", FormatCell: (*LoadedDocument).GetVersion}

// RegisterKind adds kind to the registry. It must be called before any concurrent use of this package.
// It panics if a required field is empty or kind.Name is already registered.
func RegisterKind(kind *Kind) {
	if kind.Name == "" || kind.PluralTitle == "" || kind.Description == "" || kind.NameField == "" || len(kind.Schema) == 0 {
		panic(fmt.Sprintf("document kind %q: Name, PluralTitle, Description, NameField and Schema are required", kind.Name))
	}
	if FindKind(kind.Name) != nil {
		panic(fmt.Sprintf("document kind %q is already registered", kind.Name))
	}
	registeredKinds = append(registeredKinds, kind)
}

// FindKind returns the registered kind with the given name, or nil.
func FindKind(name wire.DocumentKind) *Kind {
	for _, kind := range registeredKinds {
		if kind.Name == name {
			return kind
		}
	}
	return nil
}

// ListKinds returns the descriptor of every kind whose documents become active, in display order.
func ListKinds() []*Kind {
	return slices.DeleteFunc(slices.Clone(registeredKinds), func(kind *Kind) bool { return kind.IsAppliedOnce })
}

// ListDocumentKinds returns the name of every kind whose documents become active, in display order.
func ListDocumentKinds() []wire.DocumentKind { return listKindNames(ListKinds()) }

// ListProposalKinds returns the name of every kind that can be proposed, including those that are applied once.
func ListProposalKinds() []wire.DocumentKind { return listKindNames(registeredKinds) }

func listKindNames(kinds []*Kind) []wire.DocumentKind {
	names := make([]wire.DocumentKind, len(kinds))
	for i, kind := range kinds {
		names[i] = kind.Name
	}
	return names
}

// DecodeSpec is a Kind.CompileDocument function that decodes canonicalJSON into a new T and stores it in document.Spec.
func DecodeSpec[T any](document *LoadedDocument, canonicalJSON []byte) error {
	spec := new(T)
	document.Spec = spec
	return json.Unmarshal(canonicalJSON, spec)
}

// GetSpec returns document.Spec, or nil if it is not a *T.
func GetSpec[T any](document *LoadedDocument) *T {
	spec, _ := document.Spec.(*T)
	return spec
}
