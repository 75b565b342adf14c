package analysis

import (
	"reflect"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// isEnforced reports whether guard, which may be nil, can change a decision.
func isEnforced(guard *engine.Guard) bool {
	return guard != nil && !guard.IsMonitor() && guard.GetDisabledReason() == nil
}

// guardModel contains the formulas for the conditions of a guard, excluding its time conditions.
type guardModel struct {
	guard *engine.Guard
	// matchFormula is exact, but has a free variable for each test that applies to several types of value.
	matchFormula *solver.Formula
	// exampleMatchFormula assumes one type for those tests, so that a solution is a request.
	exampleMatchFormula *solver.Formula
}

// compareGuardConditions compares two enforced guards that differ only in their conditions on the request. It
// returns nil for any other pair, and if it can prove neither a difference nor equivalence.
func compareGuardConditions(oldGuard, newGuard *engine.Guard) *Comparison {
	if !isEnforced(oldGuard) || !isEnforced(newGuard) || !haveSameSettings(oldGuard, newGuard) {
		return nil
	}
	space := newEmptyInputSpace(true)
	usages := usageMap{}
	for _, test := range slices.Concat(listRequestTests(newGuard), listRequestTests(oldGuard)) {
		kind, _ := inferKind(test)
		pathUsage := usages.addTests(test.Fact, terminal.QuoteIfNeeded(test.Fact), kind, test)
		if hasNearMisses(test, newGuard.GetPolarity()) {
			pathUsage.foldingTests[kind] = append(pathUsage.foldingTests[kind], test)
		}
	}
	space.addInputs(usages)
	previousModel := space.translateGuard(oldGuard)
	currentModel := space.translateGuard(newGuard)
	wideningDirection := &direction{inputSpace: space, effect: Stricter}
	narrowingDirection := &direction{inputSpace: space, effect: Looser}
	looserDirection := narrowingDirection
	stricterDirection := wideningDirection
	if newGuard.Effect == wire.GuardAllow {
		looserDirection = wideningDirection
		stricterDirection = narrowingDirection
		looserDirection.effect = Looser
		stricterDirection.effect = Stricter
	}
	wideningDirection.compareGuardMatches(currentModel, previousModel, "wider: it now also applies")
	narrowingDirection.compareGuardMatches(previousModel, currentModel, "narrower: it no longer applies")
	comparison := combineDirections(looserDirection, stricterDirection)
	if comparison.Verdict != Same && len(looserDirection.changes)+len(stricterDirection.changes) == 0 {
		return nil
	}
	comparison.Notes = []string{"new version: " + FormatGuard(newGuard)}
	return comparison
}

// haveSameSettings reports whether two guards have the same effect, signers, scope and time conditions.
func haveSameSettings(oldGuard, newGuard *engine.Guard) bool {
	formatTimes := func(guard *engine.Guard) (times []string) {
		for _, test := range guard.Conditions {
			if test.Fact == engine.TimeSignal {
				times = append(times, formatGuardTest(test, guard.GetPolarity()))
			}
		}
		return times
	}
	return oldGuard.Effect == newGuard.Effect && oldGuard.Role == newGuard.Role && oldGuard.GetQuorum() == newGuard.GetQuorum() &&
		reflect.DeepEqual(oldGuard.Scope, newGuard.Scope) && slices.Equal(formatTimes(oldGuard), formatTimes(newGuard))
}

func listRequestTests(guard *engine.Guard) []engine.Condition {
	return slices.DeleteFunc(slices.Clone(guard.Conditions), func(test engine.Condition) bool { return test.Fact == engine.TimeSignal })
}

// inferKind returns a kind of value that the guard condition test applies to. isOnlyKind is set if the test is
// unknown for every other kind, as it is for an absent value, and is not unknown for a malformed value of that kind.
func inferKind(test engine.Condition) (kind jsonvalue.Kind, isOnlyKind bool) {
	var kinds []jsonvalue.Kind
	for _, candidate := range []jsonvalue.Kind{jsonvalue.KindString, jsonvalue.KindNumber, jsonvalue.KindBoolean, jsonvalue.KindArray} {
		if test.Operator.CheckValue(engine.Type(candidate.String()), test.Value) == nil {
			kinds = append(kinds, candidate)
		}
	}
	return kinds[0], len(kinds) == 1 && kinds[0] != jsonvalue.KindArray // the guard has compiled
}

func (space *inputSpace) translateGuard(guard *engine.Guard) guardModel {
	var exactParts, exampleParts []*solver.Formula
	for _, test := range listRequestTests(guard) {
		input := space.inputsByPath[test.Fact]
		kind, isOnlyKind := inferKind(test)
		foldedResult := space.translateTest(input, engine.Type(kind.String()), test, guard.GetPolarity()).foldedOutcomes
		passFormula := foldedResult.whenFalse.Not()
		if guard.Effect == wire.GuardAllow {
			passFormula = foldedResult.whenTrue
		}
		exampleParts = append(exampleParts, passFormula)
		if !isOnlyKind {
			passFormula = space.getUnknownFormula(testKey{variable: input.variable}, test.Operator, test.Value)
		}
		exactParts = append(exactParts, passFormula)
	}
	return guardModel{guard: guard, matchFormula: space.And(exactParts...), exampleMatchFormula: space.And(exampleParts...)}
}

// compareGuardMatches reports, after prefix, the requests that wideModel matches and narrowModel does not.
func (d *direction) compareGuardMatches(wideModel, narrowModel guardModel, prefix string) {
	if _, solverResult := d.solve(nil, []*solver.Formula{wideModel.matchFormula, narrowModel.matchFormula.Not()}); solverResult == solver.Unsatisfiable {
		return
	}
	d.enumerateChanges([]*solver.Formula{wideModel.exampleMatchFormula, narrowModel.exampleMatchFormula.Not()}, func(point solver.Point, _ []*solver.Formula) *solver.Formula {
		clause, coveredRegion := d.generalizePoint(point, nil, wideModel.exampleMatchFormula, narrowModel.exampleMatchFormula.Not())
		agent, request := d.buildGuardRequest(wideModel.guard, point)
		matchingGuards, _ := engine.MatchGuards([]*engine.Guard{wideModel.guard, narrowModel.guard}, agent, request)
		if slices.Equal(matchingGuards, []*engine.Guard{wideModel.guard}) && wideModel.guard.CoversAction(request.Action, getScopeEffect(wideModel.guard)) {
			d.reportChange(prefix+clause, &Example{Request: request})
		} else {
			d.incompleteReason = reasonUnconfirmedGuardExample
		}
		return coveredRegion
	})
	if len(d.changes) == 0 && d.incompleteReason == "" {
		d.incompleteReason = reasonUnconfirmedGuardExample
	}
}

const reasonUnconfirmedGuardExample = "no sampled request is in the guard's scope and matches only one version"

// buildGuardRequest returns the agent and the request at point. The scope of guard supplies the agent and the
// action, unless a condition reads them.
func (space *inputSpace) buildGuardRequest(guard *engine.Guard, point solver.Point) (agent string, request *wire.Request) {
	chooseName := func(signalName string, patterns []string) string {
		switch input := space.inputsByPath[signalName]; {
		case input != nil && input.values[point[input.variable]].IsPresent():
			return input.values[point[input.variable]].Text()
		case len(patterns) == 0:
			return "example"
		default:
			return strings.ReplaceAll(patterns[0], "*", "example")
		}
	}
	request = space.buildRequest(point, point)
	request.Action = chooseName("action", guard.Scope.Actions)
	return chooseName(engine.AgentSignal, guard.Scope.Agents), request
}

// getScopeEffect returns a tool effect that is in the scope of guard.
func getScopeEffect(guard *engine.Guard) wire.ToolEffect {
	if len(guard.Scope.Effects) > 0 {
		return guard.Scope.Effects[0]
	}
	return wire.ToolEffects[0]
}
