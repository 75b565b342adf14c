package validator_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// FuzzLoad checks that LoadDocument returns either a document or errors, and that a valid document can be evaluated and
// analyzed.
func FuzzLoad(f *testing.F) {
	for kind, pattern := range map[wire.DocumentKind]string{
		wire.KindPolicy: "../policies/*/*/policy.json", wire.KindGuard: "../examples/guards/*.json",
		wire.KindTool: "../examples/*-tools.json", wire.KindPlaybook: "../examples/playbooks/*/*/playbook.json",
	} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(f, err)
			value, err := jsonvalue.Parse(data)
			require.NoError(f, err)
			f.Add(string(kind), value.AppendCanonical(nil))
		}
	}
	f.Add("source", []byte(`{"name": "a", "url": "https://a.example.com/{subject}?c={currency}", "claims": {"b": "/b/0"}}`))
	f.Add("webhook", []byte(`{"name": "a", "url": "https://a.example.com", "secretFrom": "PARMANA_SECRET_A", "events": ["pending"]}`))
	f.Add("person", []byte(`{"name": "a", "roles": ["cfo"], "until": {"cfo": "2030-01-01T00:00:00Z"}, "keys": ["passkey https://a.example.com a.example.com AA AA"]}`))
	request, err := wire.ParseRequest([]byte(`{"action": "a", "parameters": {"amount": 1, "claimId": "C", "currency": "INR", "employeeId": "E"}, "signals": {"receiptAttached": true}}`))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, kind string, data []byte) {
		document, report := validator.LoadDocument(wire.DocumentKind(kind), "file.json", data)
		require.Equal(t, document == nil, len(report.Errors) > 0)
		if document == nil {
			return
		}
		reloadedDocument, report := validator.LoadDocument(document.Kind, "file.json", document.Value.AppendCanonical(nil))
		require.Empty(t, report.Errors)
		require.Equal(t, document.Digest, reloadedDocument.Digest)
		switch {
		case document.Policy != nil:
			require.False(t, document.Policy.Evaluate(request, 0).Outcome().IsPermit(), "the policy permits a request with no signature")
			require.NotNil(t, analysis.ExplainPolicy(document.Policy))
			analysis.InspectPolicy(document.Policy)
		case document.Guard != nil:
			matchingGuards, _ := engine.MatchGuards([]*engine.Guard{document.Guard}, "bot", request)
			require.NotEqual(t, wire.GuardAllow, engine.CombineGuards(matchingGuards, false, func(string) time.Time { return time.Time{} }).Effect, "a guard allows an action that has a policy")
			require.NotEmpty(t, analysis.FormatGuard(document.Guard))
		case document.Playbook != nil:
			compiledPlaybook := document.Playbook
			state := new(playbook.ConversationState)
			results := compiledPlaybook.EvaluateConditions(&wire.TurnRequest{Signals: request.Parameters}, state, func([]playbook.Question) ([]string, error) { return nil, os.ErrClosed })
			require.GreaterOrEqual(t, compiledPlaybook.BuildGuidance(compiledPlaybook.AdvanceState(state, results), nil).Effort.GetRank(), compiledPlaybook.BaselineEffort.GetRank())
		}
	})
}
