package render_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

type quotaSpec struct {
	Limit int `json:"limit"`
}

// quotaKind is a test kind that uses the optional fields of validator.Kind.
var quotaKind = &validator.Kind{
	Name:         "quota",
	PluralTitle:  "Quotas",
	Description:  "Test quotas",
	NameField:    "id",
	VersionField: "revision",
	Schema:       []byte(`{"type": "object", "required": ["id", "revision"], "properties": {"limit": {"type": "integer", "description": "an integer"}}}`),
	CheckDocument: func(report *validator.Report, document jsonvalue.Value) {
		if document.Get("limit").Number().Compare(jsonvalue.Number{}) < 0 {
			report.AddError(jsonvalue.CodeInvalidField, "/limit", "limit must not be negative")
		}
	},
	CompileDocument: validator.DecodeSpec[quotaSpec],
	Columns: []validator.Column{
		{Title: "Limit", FormatCell: func(d *validator.LoadedDocument) string { return strconv.Itoa(validator.GetSpec[quotaSpec](d).Limit) }},
	},
}

// memoKind is a test kind that has only the required fields of validator.Kind.
var memoKind = &validator.Kind{Name: "memo", PluralTitle: "Memos", Description: "Test memos", NameField: "name", Schema: []byte(`{"type": "object"}`)}

func init() {
	validator.RegisterKind(quotaKind)
	validator.RegisterKind(memoKind)
}

func loadDocument(t *testing.T, kind wire.DocumentKind, text string) *validator.LoadedDocument {
	t.Helper()
	document, report := validator.LoadDocument(kind, "", []byte(text))
	require.Zero(t, report)
	return document
}

func TestRegisteredKindIsValidated(t *testing.T) {
	assert.Contains(t, validator.ListDocumentKinds(), quotaKind.Name)
	assert.Contains(t, validator.ListProposalKinds(), quotaKind.Name)
	assert.Equal(t, quotaKind.Schema, validator.GetSchema(quotaKind.Name))
	for text, expectedMessage := range map[string]string{
		`{"id": "api", "revision": "1.0", "limit": "5"}`: `"limit" must be an integer`,
		`{"id": "api", "revision": "1.0", "limit": -5}`:  "limit must not be negative",
		`{"id": "api", "revision": "2.0", "limit": 5}`:   `revision is "2.0" but its directory is "1.0"`,
	} {
		document, report := validator.LoadDocument(quotaKind.Name, "api/1.0/quota.json", []byte(text))
		assert.Nil(t, document)
		require.Len(t, report.Errors, 1, text)
		assert.Contains(t, report.Errors[0].Message, expectedMessage)
	}
}

func TestRegisteredKindIsRendered(t *testing.T) {
	oldDocument := loadDocument(t, quotaKind.Name, `{"id": "api", "revision": "1.0", "limit": 5}`)
	newDocument := loadDocument(t, quotaKind.Name, `{"id": "api", "revision": "1.1", "limit": 7}`)
	assert.Equal(t, "api", newDocument.Name)
	assert.Equal(t, "1.1", newDocument.GetVersion())
	assert.Equal(t, []string{"Limit"}, render.ListColumnTitles(quotaKind.Name))
	assert.Equal(t, []string{"7"}, render.FormatRow(newDocument))

	draft := admin.Draft{Kind: quotaKind.Name, Name: newDocument.Name, ReplacedDocument: oldDocument.Value, Document: newDocument.Value}
	change, err := render.DescribeChange(draft, nil, time.Now())
	require.NoError(t, err)
	assert.Contains(t, change.Text, `-  "limit": 5`)
	assert.Contains(t, change.Text, `+  "limit": 7`)
	assert.Empty(t, change.Cautions)
}

func TestKindWithoutColumnsListsDescription(t *testing.T) {
	document := loadDocument(t, memoKind.Name, `{"name": "a", "description": "Test."}`)
	assert.Equal(t, []string{"Description"}, render.ListColumnTitles(memoKind.Name))
	assert.Equal(t, []string{"Test."}, render.FormatRow(document))
}

func TestRegisteredKindBecomesActiveAndSurvivesRestart(t *testing.T) {
	deployment := testserver.StartOnDisk(t)
	firstProposal := deployment.ProposeDocument("asha", memoKind.Name, deployment.ParseJSON(`{"name": "a", "description": "First."}`))
	secondProposal := deployment.ProposeDocument("asha", memoKind.Name, deployment.ParseJSON(`{"name": "a", "description": "Second."}`))
	deployment.RequireStatus("200", secondProposal.Response)
	deployment.ApproveProposal(firstProposal)
	deployment.Restart()
	// secondProposal replaces no document, so it is stale only if the document of firstProposal is active.
	deployment.RequireStatus("409 proposal_stale", deployment.SignAndSubmit("ravi", secondProposal.NewStepUp()))
}

func TestRegisterKindRejectsDuplicateOrIncompleteKind(t *testing.T) {
	assert.PanicsWithValue(t, `document kind "memo" is already registered`, func() { validator.RegisterKind(memoKind) })
	assert.Panics(t, func() { validator.RegisterKind(&validator.Kind{Name: "incomplete"}) })
}
