package render

import (
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// DefaultBacktestPeriod is the default length of history in the backtest of a proposal.
const DefaultBacktestPeriod = 90 * wire.Day

// diffContextLines is large enough for a diff to show which rule contains a changed value.
const diffContextLines = 8

// Change is the description of a proposed change that the maker and the checker review before signing.
// It is computed from the two documents whose digests are signed.
type Change struct {
	// Text is a unified diff.
	Text string `json:"-"`
	// Cautions describe the security consequences, such as a person's new keys or a catalog's new tools.
	Cautions []string `json:"cautions,omitempty"`
	// KeyAddition is set if the change adds a key to an existing person. The signer must confirm the addition explicitly.
	KeyAddition *KeyAddition `json:"keyAddition,omitzero"`
	// UnmetRequirements lists the requirements of a policy or a guard that the active documents do not satisfy.
	UnmetRequirements []string `json:"unmet,omitempty"`
	// Explanation and Findings are set for a policy, unless it is retired. Diff is set for a policy or a guard.
	Explanation *analysis.Explanation `json:"explanation,omitzero"`
	*analysis.Findings
	Diff *analysis.Comparison `json:"diff,omitzero"`
}

// DocumentLister returns the active documents of a kind.
type DocumentLister func(wire.DocumentKind) ([]*validator.LoadedDocument, error)

// changeInput is the input of a kindRenderer's analyzeChange function.
type changeInput struct {
	draft admin.Draft
	// oldDocument is the zero value for a new document, and newDocument is the zero value for a retirement.
	oldDocument, newDocument validator.LoadedDocument
	// activeDocuments contains the active documents of the renderer's dependencies.
	activeDocuments map[wire.DocumentKind][]*validator.LoadedDocument
	now             time.Time
}

// listPeople returns the active people, without their expired roles.
func (c *changeInput) listPeople() (people []wire.Person) {
	for _, document := range c.activeDocuments[wire.KindPerson] {
		people = append(people, *document.Person.FilterExpiredRoles(c.now))
	}
	return people
}

// DescribeChange returns the diff and the analysis of draft. now determines which roles have expired.
func DescribeChange(draft admin.Draft, listActiveDocuments DocumentLister, now time.Time) (*Change, error) {
	oldDocument, oldText, err := loadIndentedDocument(draft.Kind, draft.ReplacedDocument)
	if err != nil {
		return nil, err
	}
	newDocument, newText, err := loadIndentedDocument(draft.Kind, draft.Document)
	if err != nil {
		return nil, err
	}
	diff, err := udiff.ToUnified("active", "proposed", oldText, udiff.Lines(oldText, newText), diffContextLines)
	if err != nil {
		return nil, err
	}
	change := &Change{Text: diff}
	renderer := kindRenderers[draft.Kind]
	if renderer.analyzeChange == nil {
		return change, nil
	}
	input := &changeInput{draft: draft, oldDocument: *oldDocument, newDocument: *newDocument, activeDocuments: map[wire.DocumentKind][]*validator.LoadedDocument{}, now: now}
	for _, kind := range renderer.dependencies {
		input.activeDocuments[kind], err = listActiveDocuments(kind)
		if err != nil {
			return nil, err
		}
	}
	if err := renderer.analyzeChange(change, input); err != nil {
		return nil, err
	}
	return change, nil
}

// loadIndentedDocument compiles value and formats it as indented JSON. If value is absent, it returns an empty document
// and "".
func loadIndentedDocument(kind wire.DocumentKind, value jsonvalue.Value) (*validator.LoadedDocument, string, error) {
	if value.IsZero() {
		return new(validator.LoadedDocument), "", nil
	}
	document, err := validator.ReloadDocument(kind, value)
	if err != nil {
		return nil, "", err
	}
	text, err := terminal.IndentJSON(value)
	return document, text, err
}
