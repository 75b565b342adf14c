package render_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

func TestDisabledGuardIsReportedInChangesAndRows(t *testing.T) {
	parseJSON := func(format string, args ...any) jsonvalue.Value {
		value, err := jsonvalue.Parse(fmt.Appendf(nil, format, args...))
		require.NoError(t, err)
		return value
	}
	const guardFormat = `{"code": "DRAFTS", "reason": "Test.", "effect": "allow", "conditions": [{"fact": "parameters.path", "operator": %q, "value": "/share/drafts/"}]}`
	disabledGuard := parseJSON(guardFormat, "starts_with")
	correctedGuard := parseJSON(guardFormat, "path_within")
	describeChange := func(draft admin.Draft) *render.Change {
		change, err := render.DescribeChange(draft, func(kind wire.DocumentKind) ([]*validator.LoadedDocument, error) {
			if kind != wire.KindGuard {
				return nil, nil
			}
			document, err := validator.ReloadDocument(kind, disabledGuard)
			return []*validator.LoadedDocument{document}, err
		}, time.Now())
		require.NoError(t, err)
		return change
	}

	replacement := describeChange(admin.Draft{Kind: wire.KindGuard, ReplacedDocument: disabledGuard, Document: correctedGuard}).Diff
	assert.Equal(t, analysis.Looser, replacement.Verdict)
	assert.Regexp(t, "DISABLED.*use path_within", replacement.Notes)

	retirement := describeChange(admin.Draft{Kind: wire.KindGuard, ReplacedDocument: disabledGuard}).Diff
	assert.Equal(t, analysis.Same, retirement.Verdict)
	assert.Regexp(t, "DISABLED", retirement.Notes)

	// A proposal that was made before the upgrade can still be open.
	proposal := describeChange(admin.Draft{Kind: wire.KindGuard, ReplacedDocument: correctedGuard, Document: disabledGuard})
	assert.Equal(t, analysis.Stricter, proposal.Diff.Verdict)
	assert.Regexp(t, "The guard is DISABLED", proposal.UnmetRequirements)

	catalogChange := describeChange(admin.Draft{Kind: wire.KindTool, Name: "files", Document: parseJSON(`{"server": "files", "tools": {"write": {"effect": "write"}}}`)})
	assert.Contains(t, catalogChange.Cautions[0], "one approver's signature")

	formatRow := func(value jsonvalue.Value) string {
		document, err := validator.ReloadDocument(wire.KindGuard, value)
		require.NoError(t, err)
		return render.FormatRow(document)[0]
	}
	assert.Regexp(t, "^DISABLED", formatRow(disabledGuard))
	assert.NotContains(t, formatRow(correctedGuard), "DISABLED")
}
