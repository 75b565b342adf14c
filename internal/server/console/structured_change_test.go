package console_test

import (
	"html"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestProposalPageReportsWidenedPathAsLooser(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	checker := newHTTPClient(t, d, "kiran", wire.Checker).signIn()
	guard := `{"code": "DRAFTS", "reason": "So.", "effect": "allow", "conditions": [{"fact": "parameters.path", "operator": "path_within", "value": "/share/drafts"}]}`
	policy := `{"policyId": "write", "policyVersion": "1.0.0", "schemaVersion": "1.0.0", "signalsSchema": {"path": "string", "lead": "boolean"},
		"boundSignals": {"path": "parameters.path"}, "approvalSignals": {"lead": {"resourceId": "parameters.path"}},
		"rules": [{"id": "signed", "outcome": {"action": "approve", "reason": "So."},
			"condition": {"all": [{"fact": "lead", "operator": "is_true"}, {"fact": "path", "operator": "path_within", "value": "/share/drafts"}]}}]}`
	pathWidener := strings.NewReplacer("/share/drafts", "/share", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`)

	for kind, text := range map[wire.DocumentKind]string{wire.KindGuard: guard, wire.KindPolicy: policy} {
		d.ProposeAndApprove(kind, d.ParseJSON(text))
		proposal := d.ProposeDocument("asha", kind, d.ParseJSON(pathWidener.Replace(text)))
		var page string
		for deadline := time.Now().Add(time.Minute); !strings.Contains(page, "card verdict") && time.Now().Before(deadline); {
			_, page = checker.sendRequest("/proposals/"+proposal.ID.String(), nil) //nolint:bodyclose // sendRequest closes the body.
		}
		assert.Contains(t, page, "card verdict looser", kind)
		assert.Contains(t, html.UnescapeString(page), `path is a path within "/share" (except "/share/drafts")`, kind)
		assert.Contains(t, html.UnescapeString(page), `"parameters":{"path":"/share"}`, kind)
	}
}
