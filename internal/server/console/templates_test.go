package console

import (
	"testing"

	"github.com/jba/templatecheck"
	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/wire"
)

// typedPage shadows page.Body with a concrete type, so that templatecheck can resolve its fields.
type typedPage[T any] struct {
	page
	Body T
}

// The compiler does not check templates, and a branch that no other test renders could name a missing field.
func TestTemplatesTypeCheck(t *testing.T) {
	dataByPage := map[string]any{
		"audit_log": typedPage[auditLogPage]{},
		"backtest":  typedPage[*wire.BacktestResult]{},
		"document":  typedPage[documentPage]{},
		"documents": typedPage[documentsPage]{},
		"draft":     typedPage[draftPage]{},
		"enroll":    typedPage[enrollmentPage]{},
		"enrolled":  typedPage[enrollmentPage]{},
		"entry":     typedPage[entryPage]{},
		"inbox":     typedPage[inboxPage]{},
		"login":     typedPage[string]{},
		"problem":   typedPage[*wire.Problem]{},
		"proposal":  typedPage[proposalPage]{},
		"proposals": typedPage[proposalsPage]{},
		"propose":   typedPage[proposalFormPage]{},
		"request":   typedPage[requestPage]{},
	}
	for name, templates := range parseTemplates() {
		switch name {
		case "layout": // The layout is checked with each page.
		case "partials":
			for _, fragment := range []string{"verdict", "warnings", "explanation", "diff"} {
				assert.NoError(t, templatecheck.CheckHTML(templates.Lookup(fragment), &render.Change{}), fragment)
			}
		default:
			if assert.Contains(t, dataByPage, name) {
				assert.NoError(t, templatecheck.CheckHTML(templates.Lookup("layout"), dataByPage[name]), name)
			}
		}
	}
}
