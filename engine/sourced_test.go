package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestARecordedResponseIsFoundByItsSubject(t *testing.T) {
	policy, err := engine.Compile(&engine.PolicySpec{
		SignalsSchema: map[string]engine.Type{"position": "number"},
		SignalSources: map[string]engine.SignalSource{"position": {Source: "erp", Claim: "index", Subject: "parameters.id"}},
		Rules:         []engine.Rule{{Condition: engine.Condition{Fact: "position", Operator: "exists"}}},
	})
	require.NoError(t, err)
	const notFound = -1
	for name, c := range map[string]struct {
		subject, otherParameter string
		paths                   []string
		expectedIndex           int
	}{
		"one copy per fact, as format 1 records": {"C-1", "", []string{"/claims/C-1", "/claims/C-1", "/claims/C-1"}, 0},
		"copies for two subjects":                {"C-1", "E-7", []string{"/E-7", "/C-1", "/E-7", "/C-1"}, 1},
		"a prefix of another subject":            {"C-1", "C-12", []string{"/C-12.json", "/C-1.json"}, 1},
		"an extension of another subject":        {"C-12", "C-1", []string{"/C-1.json", "/C-12.json"}, 1},
		"also a parameter of every URL":          {"E-7", "C-1", []string{"/C-1?by=E-7", "/E-7?by=E-7"}, 1},
		"twice in the template":                  {"C-1", "E-7", []string{"/E-7/E-7.pdf", "/C-1/C-1.pdf"}, 1},
		"escaped":                                {"a b/c", "", []string{"/claim-a%20b%2Fc"}, 0},
		"only part of the recorded subject":      {"C-1", "C-12", []string{"/C-12"}, notFound},
		"only part of the host":                  {"erp", "C-1", []string{"/C-1"}, notFound},
		"empty":                                  {"", "C-1", []string{"/C-1"}, notFound},
	} {
		request, err := wire.ParseRequest(fmt.Appendf(nil, `{"action": "a", "parameters": {"id": %q, "other": [%q]}}`, c.subject, c.otherParameter))
		require.NoError(t, err)
		var responses []wire.SourceResponse
		for index, path := range c.paths {
			claims := jsonvalue.Object(jsonvalue.NewMember("index", jsonvalue.NewInteger(index).Value()))
			responses = append(responses, wire.SourceResponse{Source: "erp", URL: "https://erp.example.test" + path, Claims: claims})
		}
		var expected jsonvalue.Value
		if c.expectedIndex != notFound {
			expected = jsonvalue.NewInteger(c.expectedIndex).Value()
		}
		assert.Equal(t, expected, policy.SourcedSignals[0].FindRecordedValue(responses, request), name)
	}
}
