package analysis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// maxReportedChanges limits the number of reported changes of one kind.
const maxReportedChanges = 25

// findWitness returns a point that satisfies formulas, or nil.
func (d *direction) findWitness(formulas ...*solver.Formula) solver.Point {
	// Once a change is found, exclude residual cells: they cannot alter the verdict and would only make the query undecided.
	for _, input := range d.sampledInputs {
		if len(d.changes) > 0 {
			formulas = append(slices.Clip(formulas), d.restrictInput(input, input.getClassifiedResidue()).Not())
		}
	}
	point, result := d.findPoint(formulas...)
	if result == solver.Undecided {
		d.incompleteReason = d.undecidedReason
	}
	return point
}

// reportGain reports text if the engine confirms that only the lenient policy can approve the request at point.
func (d *direction) reportGain(point solver.Point, text string) {
	request := d.buildRequest(point, point)
	if example := d.lenientModel.findApprovedExample(request); example != nil && d.strictModel.findApprovedExample(request) == nil {
		d.reportChange(text, example)
	} else {
		d.incompleteReason = reasonAliasedPaths
	}
}

func (d *direction) compareActions() {
	addedActions := slices.Clone(d.lenientModel.policy.Actions)
	if d.strictModel.policy != nil {
		action := d.inputsByPath["action"]
		retainedCells := d.FindSatisfyingCells(action.variable, nil, d.strictModel.translateActions())
		addedActions = slices.DeleteFunc(addedActions, func(name string) bool { return retainedCells.Has(action.cellByValue[jsonvalue.String(name)]) })
	}
	if point := d.findWitness(d.strictModel.translateActions().Not(), d.lenientModel.approvableFormula); point != nil {
		d.reportGain(point, fmt.Sprintf(selectByEffect(d, "%s can be approved; with no policy it was always denied", "%s"+noPolicySuffix), joinNames(quoteNames(addedActions), "and")))
	}
}

// translateCommonDomain returns the formula that both policies apply to the action. A signal that is agent-supplied in
// one policy and signed in the other is assumed true.
func (d *direction) translateCommonDomain() *solver.Formula {
	parts := []*solver.Formula{d.strictModel.translateActions(), d.lenientModel.translateActions()}
	for _, policy := range d.policies {
		for _, unverifiedSignal := range policy.UnverifiedSignals {
			if input := d.inputsByPath[d.resolvePath(policy, unverifiedSignal.Fact)]; input.isSignature() {
				parts = append(parts, d.restrictInput(input, solver.NewSingleton(1)))
			}
		}
	}
	return d.And(parts...)
}

// translateGains returns formulas whose conjunction is true of the requests that only the lenient policy can approve.
func (d *direction) translateGains() []*solver.Formula {
	return []*solver.Formula{d.commonDomain, d.lenientModel.approvableFormula, d.strictModel.approvableFormula.Not()}
}

// compareLimits reports changes to the overall range of each number. It runs first, so that maxReportedChanges cannot
// omit them.
func (d *direction) compareLimits() {
	if _, result := d.solveConcrete(d.translateGains()...); result == solver.Unsatisfiable {
		return
	}
	for _, input := range d.inputs {
		if len(input.getNumberCells()) == 0 {
			continue
		}
		wide, isLenientExact := d.lenientModel.findApprovableCells(input, d.lenientModel.maximalRuleSets, d.commonDomain)
		strictCells, isStrictExact := d.strictModel.findApprovableCells(input, d.strictModel.maximalRuleSets, d.commonDomain)
		wide = wide.Intersect(input.getNumberCells())
		strictCells = strictCells.Intersect(input.getNumberCells())
		if !isLenientExact || !isStrictExact || len(wide) == 0 || len(strictCells) == 0 {
			continue
		}
		for _, endpoint := range []solver.Cell{wide.GetLastCell(), wide.GetFirstCell()} {
			if endpoint > strictCells.GetLastCell() || endpoint < strictCells.GetFirstCell() {
				if point := d.findWitness(d.restrictInput(input, solver.NewSingleton(endpoint)), d.commonDomain, d.lenientModel.approvableFormula); point != nil {
					d.reportGain(point, d.formatLimitChange(input, endpoint, strictCells))
				}
			}
		}
	}
}

// formatLimitChange describes a limit that is at the cell wide in the lenient policy, and at an endpoint of strictCells
// in the strict policy.
func (d *direction) formatLimitChange(input *inputVariable, wide solver.Cell, strictCells solver.Set) string {
	if wide > strictCells.GetLastCell() {
		currentLimit := input.getLimit(selectByEffect(d, wide, strictCells.GetLastCell()), +1)
		previousLimit := input.getLimit(selectByEffect(d, strictCells.GetLastCell(), wide), +1)
		return fmt.Sprintf("%s %s, was %s", input.name, currentLimit.formatEndpoint("has no upper limit", "up to ", "below "), previousLimit.formatEndpoint("unlimited", getUpperLimitPrefix(currentLimit), "below "))
	}
	currentLimit := input.getLimit(selectByEffect(d, wide, strictCells.GetFirstCell()), -1)
	previousLimit := input.getLimit(selectByEffect(d, strictCells.GetFirstCell(), wide), -1)
	return fmt.Sprintf("%s %s, was %s", input.name, currentLimit.formatEndpoint("has no lower limit", "from ", "above "), previousLimit.formatEndpoint("unlimited", "from ", "above "))
}

func getUpperLimitPrefix(currentLimit *Limit) string {
	if currentLimit != nil && currentLimit.IsInclusive {
		return ""
	}
	return "up to "
}

// enumerateChanges calls describeChange on solutions of formulas until all are covered. describeChange returns the
// formula of the requests that it covered, which must include point.
func (d *direction) enumerateChanges(formulas []*solver.Formula, describeChange func(point solver.Point, remainingFormulas []*solver.Formula) *solver.Formula) {
	for changeCount := 0; ; changeCount++ {
		point := d.findWitness(formulas...)
		if point == nil {
			return
		}
		if changeCount == maxReportedChanges {
			d.incompleteReason = fmt.Sprintf("there are more such changes than the %d shown; split the change into smaller proposals", maxReportedChanges)
			return
		}
		formulas = append(formulas, describeChange(point, formulas).Not())
	}
}

func (d *direction) compareRequests() {
	gains := d.translateGains()
	d.enumerateChanges(gains, func(point solver.Point, remainingFormulas []*solver.Formula) *solver.Formula {
		// Copy values from a request that both policies approve, to minimize the difference that is reported.
		if commonPoint, _ := d.findPoint(d.strictModel.approvableFormula, d.lenientModel.approvableFormula); commonPoint != nil {
			for _, input := range d.inputs {
				d.tryAssignCell(remainingFormulas, point, input, commonPoint[input.variable])
			}
		}
		input, gainedCells, strictCells := d.findChangedLimit(point)
		if input == nil {
			clause, coveredRegion := d.generalizePoint(point, nil, d.And(d.commonDomain, d.lenientModel.approvableFormula), d.strictModel.approvableFormula.Not())
			if clause == "" {
				d.reportGain(point, selectByEffect(d, "every request that can now be approved was denied before", "every request that could be approved before is now denied"))
			} else {
				d.reportGain(point, selectByEffect(d, "can now be approved", "can no longer be approved")+clause)
			}
			return coveredRegion
		}
		oldEndpoint := strictCells.GetLastCell()
		newEndpoint := gainedCells.GetLastCell()
		sign := solver.Cell(+1)
		if newEndpoint < oldEndpoint {
			oldEndpoint = strictCells.GetFirstCell()
			newEndpoint = gainedCells.GetFirstCell()
			sign = -1
		}
		assignCell := func(cell solver.Cell, m *model) *solver.Formula {
			return d.AssignVariable(m.approvableFormula, input.variable, cell)
		}
		// The text states both limits, so it is generalized only to requests for which both apply.
		previousLimit := assignCell(oldEndpoint, d.strictModel)
		currentLimit := assignCell(newEndpoint, d.lenientModel)
		limits := []*solver.Formula{previousLimit, assignCell(oldEndpoint+sign, d.strictModel).Not(), assignCell(newEndpoint, d.strictModel).Not(), currentLimit}
		if input.getNumberCells().Has(newEndpoint + sign) {
			limits = append(limits, assignCell(newEndpoint+sign, d.lenientModel).Not())
		}
		clause, coveredRegion := d.generalizePoint(point, input, d.And(d.commonDomain, d.Or(previousLimit, currentLimit)), d.And(limits...))
		point[input.variable] = newEndpoint
		d.reportGain(point, d.formatLimitChange(input, newEndpoint, strictCells)+strings.Replace(clause, " when ", ", when ", 1))
		return d.And(coveredRegion, d.restrictInput(input, gainedCells))
	})
}

// findChangedLimit returns a numeric input variable whose value at point exceeds the strict policy's limit. gainedCells
// is the cells between the limits of the two policies, and strictCells is the cells that the strict policy can approve.
func (d *direction) findChangedLimit(point solver.Point) (input *inputVariable, gainedCells, strictCells solver.Set) {
	for _, input := range d.inputs {
		if !input.getNumberCells().Has(point[input.variable]) {
			continue
		}
		strictCells := d.FindSatisfyingCells(input.variable, point, d.strictModel.approvableFormula).Intersect(input.getNumberCells())
		for startCell, endCell := range d.FindSatisfyingCells(input.variable, point, d.translateGains()...).Intersect(input.getNumberCells()).IterateRanges() {
			if gainedCells := solver.NewRange(startCell, endCell); len(strictCells) > 0 && gainedCells.Has(point[input.variable]) && (startCell == strictCells.GetLastCell()+1 || endCell == strictCells.GetFirstCell()) {
				return input, gainedCells, strictCells
			}
		}
	}
	return nil, nil, nil
}

// compareSigners reports the requests that both policies can approve, and for which only the strict policy requires
// some signature.
func (d *direction) compareSigners() {
	relaxedFormulas := []*solver.Formula{d.lenientModel.actualRules.approvalFormula, d.strictModel.obtainableFormula.Not(), d.strictModel.approvableFormula}
	d.enumerateChanges(relaxedFormulas, func(point solver.Point, remainingFormulas []*solver.Formula) *solver.Formula {
		// Add every signature that leaves the formulas satisfied. The remaining signals are the waived ones.
		var waivedSigners []string
		var unsignedFormulas []*solver.Formula
		for i, signal := range d.strictModel.policy.Signals {
			if !d.tryAssignCell(remainingFormulas, point, d.strictModel.inputsBySignal[signal.Spec.Signal], 1) {
				waivedSigners = append(waivedSigners, signal.Spec.Signal)
				unsignedFormulas = append(unsignedFormulas, d.strictModel.translateSignedSignal(i).Not())
			}
		}
		var signatureConstraints []*solver.Formula
		for _, signal := range d.lenientModel.policy.Signals {
			d.tryAssignCell(remainingFormulas, point, d.lenientModel.inputsBySignal[signal.Spec.Signal], 0)
		}
		for _, input := range d.inputs {
			if input.isSignature() {
				signatureConstraints = append(signatureConstraints, d.restrictInput(input, solver.NewSingleton(point[input.variable])))
			}
		}
		clause, coveredRegion := d.generalizePoint(point, nil, d.And(d.And(signatureConstraints...), d.strictModel.approvableFormula, d.lenientModel.approvableFormula), d.And(relaxedFormulas[:2]...))
		example := d.lenientModel.buildExample(point)
		if d.lenientModel.evaluateExample(example).Outcome() == wire.Approve && d.strictModel.evaluateExample(example).Outcome() != wire.Approve {
			d.reportChange("a signature for "+joinNames(quoteNames(waivedSigners), "or")+selectByEffect(d, " is no longer required", " is now required")+clause+
				"; signing "+joinNames(quoteNames(example.Approved), "and")+selectByEffect(d, " is sufficient", " was sufficient"), example)
		} else {
			d.incompleteReason = reasonAliasedPaths
		}
		return d.And(append(unsignedFormulas, coveredRegion)...)
	})
}
