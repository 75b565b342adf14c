package analysis

import (
	"encoding/json/jsontext"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

var (
	nameWordPattern = regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`)
	monetaryWords   = strings.Fields("amount amt total subtotal sum price cost fee value payment payout refund salary spend paise cents rupees dollars euros inr usd eur gbp")
)

// isMonetaryName tests the last word of name, so that refundAmount is monetary and refundCount is not.
func isMonetaryName(name string) bool {
	words := nameWordPattern.FindAllString(name, -1)
	return len(words) > 0 && slices.Contains(monetaryWords, strings.ToLower(words[len(words)-1])) ||
		slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(word, "amount") })
}

// listUntypedAmounts returns the signals of policy that are bound, absent from signalsSchema, and either have a monetary
// name or are bound to the value of an approval signal. No rule can read them.
func listUntypedAmounts(policy *engine.Policy) (signalNames []string) {
	for _, signalName := range slices.Sorted(maps.Keys(policy.Spec.BoundSignals)) {
		path := policy.Spec.BoundSignals[signalName]
		isSignedValue := slices.ContainsFunc(policy.Signals, func(signal engine.Signal) bool { return signal.Spec.Value == path })
		if getSignalKind(policy, signalName) == jsonvalue.KindAbsent && (isSignedValue || isMonetaryName(signalName) || isMonetaryName(path)) {
			signalNames = append(signalNames, signalName)
		}
	}
	return signalNames
}

// listMonetaryInputs returns the input variables of the numeric signals that have monetary names, or only the bound
// ones if any is bound.
func (m *model) listMonetaryInputs() []*inputVariable {
	var boundInputs, unboundInputs []*inputVariable
	for _, signalName := range slices.Sorted(maps.Keys(m.inputsBySignal)) {
		input := m.inputsBySignal[signalName]
		switch {
		case getSignalKind(m.policy, signalName) != jsonvalue.KindNumber || len(input.getNumberCells()) == 0 || !isMonetaryName(signalName) && !isMonetaryName(input.path):
		case getVerifiedPath(m.policy, signalName) != "":
			boundInputs = append(boundInputs, input)
		default:
			unboundInputs = append(unboundInputs, input)
		}
	}
	for _, signalName := range listUntypedAmounts(m.policy) {
		if input := m.inputsByPath[m.policy.Spec.BoundSignals[signalName]]; len(input.getNumberCells()) > 0 {
			boundInputs = append(boundInputs, input)
		}
	}
	if len(boundInputs) > 0 {
		return boundInputs
	}
	return unboundInputs
}

// listAmounts returns the numeric input variables that a signature binds or that have monetary names.
func (m *model) listAmounts() []*inputVariable {
	isAmount := map[*inputVariable]bool{}
	for _, input := range m.listMonetaryInputs() {
		isAmount[input] = true
	}
	for _, signal := range m.policy.Signals {
		isAmount[m.inputsByPath[signal.Spec.Value]] = true
	}
	return slices.DeleteFunc(slices.Clone(m.inputs), func(input *inputVariable) bool { return !isAmount[input] || len(input.getNumberCells()) == 0 })
}

func (in *inspector) checkAmountUpperLimits() {
	for _, input := range in.listAmounts() {
		highestCell := input.getNumberCells().GetLastCell()
		if input.getLimit(highestCell, +1) != nil {
			continue
		}
		q := query{pointer: "/rules", proposition: input.name + " has an upper limit"}
		point := in.findWitness(q, in.restrictInput(input, solver.NewSingleton(highestCell)), in.actualRules.approvalFormula)
		if point == nil {
			continue
		}
		// All numbers in the last cell are equivalent, so the example uses a conspicuously large one.
		baselineValue := input.values[highestCell]
		largeAmount := jsonvalue.NewInteger(1_000_000_000)
		if baselineValue.Number().Compare(largeAmount) < 0 {
			input.values[highestCell] = largeAmount.Value()
		}
		example := in.buildExample(point)
		input.values[highestCell] = baselineValue
		q.pointer = formatRulePointer(in.findDecidingRule(point))
		in.reportWarning(q, in.evaluateExample(example).Outcome() == wire.Approve, CodeAmountUnlimited, example,
			"%s has no upper limit: rule %s approves arbitrarily large values; %s", input.name, in.formatRuleID(in.findDecidingRule(point)), in.formatLimitAdvice(input))
	}
}

// checkAmountsNonNegative warns about each amount that can be approved below zero.
func (in *inspector) checkAmountsNonNegative() {
	for _, input := range in.listAmounts() {
		q := query{pointer: "/rules", proposition: input.name + " can be approved below zero"}
		cells, representatives := input.findNegativeCells()
		point := in.findWitness(q, in.restrictInput(input, cells), in.actualRules.approvalFormula)
		if point == nil {
			continue
		}
		cell := point[input.variable]
		rule := in.findDecidingRule(point)
		originalValue := input.values[cell]
		negativeValue := representatives[cell-cells.GetFirstCell()]
		input.values[cell] = negativeValue
		example := in.buildExample(point)
		input.values[cell] = originalValue
		q.pointer = formatRulePointer(rule)
		in.reportWarning(q, in.evaluateExample(example).Outcome() == wire.Approve, CodeAmountNegative, example,
			"%s can be negative: rule %s approves %s; %s", input.name, in.formatRuleID(rule), terminal.FormatAmount(negativeValue), in.formatLimitAdvice(input))
	}
}

// findNegativeCells returns the cells of input that contain a negative number, and one such number per cell.
func (input *inputVariable) findNegativeCells() (cells solver.Set, representatives []jsonvalue.Value) {
	var zero jsonvalue.Number
	for cell := input.getNumberCells().GetFirstCell(); input.getNumberCells().Has(cell); cell++ {
		number := input.values[cell].Number()
		if number.Compare(zero) >= 0 {
			var lowerBound *jsonvalue.Number
			if limit := input.getLimit(cell, -1); limit != nil {
				lowerBound = new(limit.Value.Number())
			}
			if lowerBound != nil && lowerBound.Compare(zero) >= 0 {
				break
			}
			var exists bool
			number, exists = findNumberBetween(lowerBound, &zero)
			if !exists {
				break
			}
		}
		cells = cells.AppendRange(cell, cell+1)
		representatives = append(representatives, number.Value())
	}
	return cells, representatives
}

func (m *model) formatLimitAdvice(input *inputVariable) string {
	if slices.Contains(slices.Collect(maps.Values(m.inputsBySignal)), input) {
		return "add a reject rule before that rule"
	}
	for _, signalName := range listUntypedAmounts(m.policy) {
		if m.policy.Spec.BoundSignals[signalName] == input.path {
			return "declare " + terminal.QuoteIfNeeded(signalName) + ` with the type "number" in signalsSchema, and add a reject rule on it`
		}
	}
	return "bind a signal to " + terminal.QuoteIfNeeded(input.path) + " in boundSignals, and add a reject rule on that signal"
}

// checkAmountsBound warns if a request can be approved with no signature that binds an amount. One amount suffices,
// because a signal binds at most one.
func (in *inspector) checkAmountsBound() {
	monetaryInputs := in.listMonetaryInputs()
	if len(monetaryInputs) == 0 {
		return
	}
	input := monetaryInputs[0]
	unboundFormulas := []*solver.Formula{in.actualRules.approvalFormula, in.restrictInput(input, input.getNumberCells())}
	for i, signal := range in.policy.Signals {
		if slices.Contains(monetaryInputs, in.inputsByPath[signal.Spec.Value]) {
			unboundFormulas = slices.Insert(unboundFormulas, 0, in.translateSignedSignal(i).Not())
		}
	}
	q := query{pointer: "/approvalSignals", proposition: "every approval binds " + input.name}
	point := in.findWitness(q, unboundFormulas...)
	if point == nil {
		return
	}
	example := in.buildExample(point)
	rule := in.findDecidingRule(point)
	signal := in.policy.ListSignalNames(in.policy.GetRequiredSignals(in.policy.Spec.Rules[rule]))[0]
	advice := `in that approval signal, set "value": ` + jsonvalue.String(input.path).String()
	if strings.HasPrefix(input.path, agentSignalPrefix) {
		advice = `the amount is agent-supplied, so move it to boundSignals, and set the "value" of that approval signal to its path`
	}
	q.pointer = string(jsontext.Pointer(q.pointer).AppendToken(signal))
	in.reportWarning(q, in.evaluateExample(example).Outcome() == wire.Approve, CodeAmountNotNamed, example,
		"rule %s approves on a signature for %s, which does not bind %s, so it is not displayed to approvers as the amount and is excluded from totals; %s",
		in.formatRuleID(rule), terminal.QuoteIfNeeded(signal), input.name, advice)
}
