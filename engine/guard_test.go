package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/zones"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func loadGuard(t *testing.T, code, fields string) *engine.Guard {
	t.Helper()
	document, report := validator.LoadDocument(wire.KindGuard, "", fmt.Appendf(nil, `{"code": %q, "reason": "Test reason.", %s}`, code, fields))
	require.Empty(t, report.Errors, fields)
	return document.Guard
}

type toolCall struct {
	parameters string
	effect     wire.ToolEffect
	hasPolicy  bool
	time       time.Time
}

func (c toolCall) evaluateGuards(t *testing.T, guards ...*engine.Guard) engine.GuardResult {
	t.Helper()
	parameters, err := jsonvalue.Parse([]byte(c.parameters))
	require.NoError(t, err)
	coveringGuards := slices.DeleteFunc(slices.Clone(guards), func(g *engine.Guard) bool { return !g.CoversAction("crm.update", c.effect) })
	matchingGuards, _ := engine.MatchGuards(coveringGuards, "bot", &wire.Request{Action: "crm.update", Parameters: parameters})
	return engine.CombineGuards(matchingGuards, !c.hasPolicy, func(zone string) time.Time {
		offset, _ := zones.GetOffset(zone, c.time)
		return c.time.UTC().Add(time.Duration(offset) * time.Second)
	})
}

func TestP4IndeterminateConditionMatchesOnlyDenyAndEscalate(t *testing.T) {
	for _, c := range [][3]string{
		{`"in", "value": ["good"]`, `{"x": "good"}`, "true"},
		{`"in", "value": ["good"]`, `{"x": "good,evil"}`, "false"},
		{`"in", "value": ["good"]`, `{"x": ["good"]}`, "unknown"},
		{`"not_in", "value": ["evil"]`, `{}`, "unknown"},
		{`"neq", "value": "evil"`, `{"x": null}`, "unknown"},
		{`"gt", "value": 100`, `{"x": "5"}`, "unknown"},
		{`"gt", "value": 100`, `{"x": 100}`, "false"},
		{`"gt", "value": 100`, `{"x": 5, "X": 500}`, "unknown"},
		{`"not_contains", "value": "evil"`, `{"x": [["evil"]]}`, "unknown"},
		{`"contains", "value": 7`, `{"x": ["7"]}`, "unknown"},
		{`"contains", "value": 7`, `{"x": [8]}`, "false"},
		{`"is_false"`, `{"x": 0}`, "unknown"},
		{`"length_lte", "value": 2`, `{"x": "ab"}`, "true"},
		{`"length_lte", "value": 2`, `{"x": [1, 2, 3]}`, "false"},
		{`"length_lte", "value": 2`, `{"x": {}}`, "unknown"},
		{`"exists"`, `{}`, "false"},
		{`"exists"`, `{"x": {}}`, "true"},
	} {
		for _, effect := range []wire.GuardEffect{wire.GuardDeny, wire.GuardEscalate, wire.GuardAllow} {
			g := loadGuard(t, "G", fmt.Sprintf(`"effect": %q, "conditions": [{"fact": "parameters.x", "operator": %s}]`, effect, c[0]))
			isMatch := toolCall{parameters: c[1], effect: wire.Write}.evaluateGuards(t, g).Effect == effect
			assert.Equal(t, c[2] == "true" || c[2] == "unknown" && effect != wire.GuardAllow, isMatch, "%s %v", effect, c)
		}
	}
}

func TestTimeWindowUsesLocalTimeOfZone(t *testing.T) {
	for hours, timestamps := range map[string]map[string]bool{
		`"from": "09:00", "to": "18:00", "days": ["Mon", "Fri"], "zone": "Asia/Kolkata"`: {
			"2030-01-07T03:29:59Z": false, "2030-01-07T03:30:00Z": true, "2030-01-07T12:29:59Z": true, "2030-01-07T12:30:00Z": false, "2030-01-06T06:00:00Z": false,
		},
		// Daylight saving time starts on 10 March and ends on 3 November.
		`"from": "09:00", "to": "18:00", "zone": "America/New_York"`: {
			"2030-03-09T13:30:00Z": false, "2030-03-10T13:30:00Z": true, "2030-11-02T22:30:00Z": false, "2030-11-03T22:30:00Z": true,
		},
		`"from": "22:00", "to": "06:00", "days": ["Fri"], "zone": "UTC"`: {
			"2030-01-11T05:00:00Z": false, "2030-01-11T22:00:00Z": true, "2030-01-12T05:59:00Z": true, "2030-01-12T06:00:00Z": false, "2030-01-12T23:00:00Z": false,
		},
		`"days": ["Sun"], "zone": "Asia/Tokyo"`: {"2030-01-05T14:59:00Z": false, "2030-01-05T15:00:00Z": true, "2030-01-06T14:59:00Z": true},
	} {
		for timestamp, isInside := range timestamps {
			instant, err := time.Parse(time.RFC3339, timestamp)
			require.NoError(t, err)
			for operator, expected := range map[string]bool{"within": isInside, "outside": !isInside} {
				g := loadGuard(t, "G", `"effect": "deny", "conditions": [{"fact": "time", "operator": "`+operator+`", "value": {`+hours+`}}]`)
				assert.Equal(t, expected, toolCall{parameters: "{}", time: instant}.evaluateGuards(t, g).Effect == wire.GuardDeny, "%s %s %s", timestamp, operator, hours)
			}
		}
	}
}

func pickRandom[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func generateGuard(t *testing.T, r *rand.Rand, code int, effects ...string) *engine.Guard {
	effect := pickRandom(r, effects...)
	fields := fmt.Sprintf(`"effect": %q, "mode": %q, "scope": {%s}, "conditions": [%s]`, effect, pickRandom(r, "enforce", "enforce", "monitor"),
		pickRandom(r, "", `"actions": ["crm.*"]`, `"actions": ["erp.*"]`, `"effects": ["write"]`, `"effects": ["read"]`, `"agents": ["b*"]`, `"agents": ["other"]`),
		pickRandom(r, "", `{"fact": "parameters.x", "operator": "gt", "value": 5}`, `{"fact": "parameters.x", "operator": "eq", "value": "a"}`,
			`{"fact": "time", "operator": "outside", "value": {"from": "09:00", "to": "18:00", "zone": "UTC"}}`))
	if effect == "escalate" {
		fields += pickRandom(r, "", `, "quorum": 2`, `, "role": "cfo"`)
	}
	return loadGuard(t, fmt.Sprint("G", code), fields)
}

func TestGuardsAreOrderIndependentAndOnlyAllowPermits(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	effectCounts := map[wire.GuardEffect]int{}
	for range 1500 {
		var guards []*engine.Guard
		for code := range r.IntN(6) {
			guards = append(guards, generateGuard(t, r, code, "deny", "escalate", "allow", "allow"))
		}
		call := toolCall{
			parameters: pickRandom(r, `{}`, `{"x": 1}`, `{"x": 9}`, `{"x": "a"}`), effect: pickRandom(r, wire.ToolEffects...),
			hasPolicy: r.IntN(3) == 0, time: time.Unix(r.Int64N(1e9), 0),
		}
		if call.hasPolicy && r.IntN(2) == 0 {
			call.effect = ""
		}
		originalResult := call.evaluateGuards(t, guards...)
		effectCounts[originalResult.Effect]++
		r.Shuffle(len(guards), func(i, j int) { guards[i], guards[j] = guards[j], guards[i] })
		require.Equal(t, originalResult, call.evaluateGuards(t, guards...))
		if originalResult.Effect == wire.GuardAllow {
			require.True(t, call.effect.IsAllowable() && !call.hasPolicy)
		}
		enforcedResult := call.evaluateGuards(t, slices.DeleteFunc(slices.Clone(guards), (*engine.Guard).IsMonitor)...)
		require.Equal(t, originalResult.Guards, enforcedResult.Guards, "a guard in monitor mode must not affect the result")

		switch restrictedResult := call.evaluateGuards(t, append(guards, generateGuard(t, r, 9, "deny", "escalate"))...); {
		case restrictedResult.Effect == wire.GuardDeny:
		case originalResult.Effect == wire.GuardDeny, restrictedResult.Effect == wire.GuardAllow && originalResult.Effect != wire.GuardAllow:
			t.Fatalf("%s became %s", originalResult.Effect, restrictedResult.Effect)
		case originalResult.Effect == wire.GuardEscalate:
			require.Subset(t, restrictedResult.GetRequiredEscalations(), originalResult.GetRequiredEscalations())
		default:
			require.GreaterOrEqual(t, len(restrictedResult.GetRequiredEscalations()), len(originalResult.GetRequiredEscalations()))
		}
	}
	for effect, count := range effectCounts {
		assert.Greater(t, count, 30, effect)
	}
}

func TestGuardResultNamesTheIndeterminateValue(t *testing.T) {
	const command, path = `"command_in", "value": ["rm"]`, `"path_within", "value": ["/etc"]`
	for _, c := range []struct{ condition, value, expectedCause string }{
		{command, `"go test ./... 2>&1"`, "parameters.x has a redirection."},
		{command, `"rm a"`, ""},
		{command, `"ls"`, ""},
		{path, `"README.md"`, "parameters.x is not an absolute path that starts with /."},
		{path, `null`, "parameters.x is missing."},
		{path, `7`, "parameters.x is a number, and the condition compares a string."},
		{`"contains", "value": 7`, `["7"]`, "parameters.x has an item whose type differs from that of the condition's value."},
		{`"not_exists"`, `null`, ""},
	} {
		for _, effect := range []wire.GuardEffect{wire.GuardDeny, wire.GuardEscalate} {
			conditionalGuard := loadGuard(t, "G", fmt.Sprintf(`"effect": %q, "conditions": [{"fact": "parameters.x", "operator": %s}]`, effect, c.condition))
			unconditionalGuard := loadGuard(t, "H", fmt.Sprintf(`"effect": %q`, effect))
			call := toolCall{parameters: `{"x": ` + c.value + `}`, effect: wire.Write}
			request := buildRequest(parseJSON(t, c.value))
			cause := call.evaluateGuards(t, conditionalGuard).GetIndeterminateCause(request)
			assert.Equal(t, c.expectedCause, strings.TrimPrefix(cause, "The guard G matched because its condition cannot be evaluated: "))
			assert.Empty(t, call.evaluateGuards(t, conditionalGuard, unconditionalGuard).GetIndeterminateCause(request))
		}
	}
}
