package validator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func TestInvalidGuardOrCatalogFailsValidation(t *testing.T) {
	assertOneError := func(kind wire.DocumentKind, text, expectedMessage string) {
		if _, report := validator.LoadDocument(kind, "", []byte(text)); assert.Len(t, report.Errors, 1, text) {
			assert.Contains(t, report.Errors[0].Message, expectedMessage)
		}
	}
	buildDenyFields := func(condition string) string { return `"effect": "deny", "conditions": [{` + condition + `}]` }
	buildTimeFields := func(hours string) string {
		return buildDenyFields(`"fact": "time", "operator": "within", "value": {` + hours + `}`)
	}
	for fields, expectedMessage := range map[string]string{
		buildDenyFields(`"fact": "parameter.x", "operator": "exists"`):                                `did you mean parameters.x`,
		buildDenyFields(`"fact": "agnet", "operator": "eq", "value": "a"`):                            `did you mean agent`,
		buildDenyFields(`"fact": "signals.x", "operator": "exists"`):                                  "not a signal that a guard can read",
		buildDenyFields(`"fact": "target", "operator": "start_with", "value": "a"`):                   `did you mean starts_with`,
		buildDenyFields(`"fact": "target", "operator": "gt", "value": 5`):                             "gt with this value does not apply to a string",
		buildDenyFields(`"fact": "parameters.x", "operator": "gt", "value": "25,0"`):                  "without quotes",
		buildDenyFields(`"fact": "parameters.x", "operator": "in", "value": []`):                      "one or more values",
		buildDenyFields(`"fact": "parameters.x", "operator": "eq"`):                                   "requires a value",
		buildDenyFields(`"fact": "target", "operator": "outside", "value": 1`):                        "apply to no other signal",
		buildDenyFields(`"fact": "target", "operator": "path_within", "value": []`):                   "requires one or more absolute directories",
		buildDenyFields(`"fact": "target", "operator": "path_within", "value": ["share"]`):            `"share" is not an absolute path`,
		buildDenyFields(`"fact": "target", "operator": "path_within", "value": "/share/*"`):           "has a wildcard; remove it",
		buildDenyFields(`"fact": "target", "operator": "url_within", "value": "a.test"`):              "is not an absolute URL",
		buildDenyFields(`"fact": "target", "operator": "url_within", "value": "https://bücher.test"`): "xn-- form",
		buildDenyFields(`"fact": "target", "operator": "url_within", "value": "https://a.test/?q"`):   "has a query",
		buildDenyFields(`"fact": "target", "operator": "command_in", "value": "ls; pwd"`):             "list each command as its own string",
		buildDenyFields(`"fact": "target", "operator": "command_in", "value": ["git *"]`):             "has a glob",
		buildTimeFields(`"zone": "IST"`):                                                              "not a time zone",
		buildTimeFields(`"zone": "Local"`):                                                            "not a time zone",
		buildTimeFields(`"zone": "UTC", "from": "9am"`):                                               "24-hour clock",
		buildTimeFields(`"zone": "UTC", "days": ["Monday"]`):                                          "not a day",
		buildTimeFields(`"zone": "UTC", "from": "09:00", "to": "09:00"`):                              "are equal",
		`"effect": "deny", "scope": {"actions": []}`:                                                  "omit the field",
		`"effect": "deny", "scope": {"actions": ["a.b,a.c"]}`:                                         "no space or comma",
		`"effect": "deny", "role": "cfo"`:                                                             "only an escalate guard",
		`"effect": "allow", "scope": {"effects": ["financial"]}`:                                      "always requires a person",
	} {
		assertOneError(wire.KindGuard, `{"code": "G", "reason": "Test.", `+fields+`}`, expectedMessage)
	}
	assertOneError(wire.KindTool, `{"server": "a.b", "tools": {"c": {"effect": "read"}}}`, "no dot")
	assertOneError(wire.KindTool, `{"server": "a__b", "tools": {"c": {"effect": "read"}}}`, "single _")
	assertOneError(wire.KindTool, `{"server": "a", "tools": {"*": {"effect": "read"}}}`, "a tool's name")
	assertOneError(wire.KindTool, `{"server": "a", "tools": {"c": {"effect": "raed"}}}`, `did you mean read`)
}

func validateGuardCondition(effect, condition string) validator.Report {
	_, report := validator.LoadDocument(wire.KindGuard, "", []byte(`{"code": "G", "reason": "Test.", "effect": "`+effect+`", "conditions": [{`+condition+`}]}`))
	return report
}

func TestAllowGuardRejectsUnboundedStringMatch(t *testing.T) {
	for condition, replacement := range map[string]string{
		`"fact": "parameters.path", "operator": "starts_with", "value": "/share/"`: "path_within",
		`"fact": "parameters.url", "operator": "ends_with", "value": ".test"`:      "url_within",
		`"fact": "parameters.command", "operator": "matches", "value": "^git .*$"`: "command_in",
		`"fact": "agent", "operator": "starts_with", "value": "bot-"`:              "scope.agents",
		`"fact": "action", "operator": "matches", "value": "^crm"`:                 "scope.actions",
	} {
		report := validateGuardCondition("allow", condition)
		require.Len(t, report.Errors, 1, condition)
		assert.Equal(t, validator.CodeUnsafeAllow, report.Errors[0].Code)
		assert.Contains(t, report.Errors[0].Message, replacement)
		assert.Empty(t, validateGuardCondition("deny", condition).Errors)
	}
	assert.Empty(t, validateGuardCondition("allow", `"fact": "target", "operator": "matches", "value": "^[a-z0-9-]+$"`).Errors)
}

func TestDenyListProducesNote(t *testing.T) {
	for _, testCase := range []struct {
		condition       string
		expectedCode    jsonvalue.Code
		expectedPattern string
	}{
		{
			condition:       `"fact": "parameters.command", "operator": "command_in", "value": ["git push"]`,
			expectedCode:    validator.CodeCommandDenyList,
			expectedPattern: `argument order, global options \(git -C \. push\), sudo`,
		},
		{
			condition:       `"fact": "parameters.url", "operator": "url_within", "value": ["https://a.test"]`,
			expectedCode:    validator.CodeURLDenyList,
			expectedPattern: "other schemes, ports or subdomains",
		},
	} {
		assert.Zero(t, validateGuardCondition("allow", testCase.condition))
		for _, effect := range []string{"deny", "escalate"} {
			report := validateGuardCondition(effect, testCase.condition)
			assert.Empty(t, report.Errors)
			require.Len(t, report.Notes, 1)
			assert.Equal(t, testCase.expectedCode, report.Notes[0].Code)
			assert.Regexp(t, testCase.expectedPattern, report.Notes[0].Message)
		}
	}
}
