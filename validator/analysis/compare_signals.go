package analysis

import (
	"fmt"
	"maps"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
	"github.com/parmana/parmana/wire"
)

// compareProvenance reports the signals that the strict policy verifies and the lenient policy accepts from the agent.
func (d *direction) compareProvenance() {
	for _, unverifiedSignal := range d.lenientModel.policy.UnverifiedSignals {
		path := getVerifiedPath(d.strictModel.policy, unverifiedSignal.Fact)
		if path == "" {
			continue
		}
		input := d.inputsByPath[path]
		signalName := terminal.QuoteIfNeeded(unverifiedSignal.Fact)
		if getSignalKind(d.strictModel.policy, unverifiedSignal.Fact) == jsonvalue.KindAbsent || input == nil {
			continue // the signal is bound, but has no type and is never read
		}
		provenance := "read from " + terminal.QuoteIfNeeded(path)
		if d.strictModel.policy.FindSignalIndex(unverifiedSignal.Fact) >= 0 {
			provenance = "a person's signature"
		} else if isSourced(d.strictModel.policy, unverifiedSignal.Fact) {
			provenance = "fetched from the source " + d.strictModel.policy.Spec.SignalSources[unverifiedSignal.Fact].Source
		}
		d.reportChange(selectByEffect(d, signalName+" is now unverified; it was "+provenance, signalName+" is now "+provenance+"; it was unverified"), d.findSpoofedExample(unverifiedSignal.Fact, input))
	}
}

// findSpoofedExample returns a request that the lenient policy approves. If possible, the unverified value of signalName is
// incorrect in that request, so that the strict policy would deny it or require a signature.
func (d *direction) findSpoofedExample(signalName string, input *inputVariable) *Example {
	var claimedPoint solver.Point
	if index := d.strictModel.policy.FindSignalIndex(signalName); index >= 0 {
		claimedPoint, _ = d.findPoint(d.commonDomain, d.lenientModel.approvableFormula, d.strictModel.translateRules(engine.NewSignalSet(index), true).approvalFormula.Not())
	}
	if claimedPoint == nil {
		claimedPoint, _ = d.findPoint(d.lenientModel.approvableFormula)
	}
	if claimedPoint == nil {
		return nil
	}
	actual := slices.Clone(claimedPoint)
	if deniedCells := d.FindSatisfyingCells(input.variable, claimedPoint, d.strictModel.approvableFormula.Not()).Subtract(input.residualCells); len(deniedCells) > 0 {
		actual[input.variable] = input.chooseExampleCell(deniedCells)
	}
	return d.lenientModel.findApprovedExample(d.buildRequest(actual, claimedPoint))
}

// bindingPair contains the request path that each policy binds to one signature field, which label describes.
type bindingPair struct{ strictPath, lenientPath, label string }

// compareApprovalSpecs reports the approval signals whose signatures are valid longer, or bind fewer values, in the
// lenient policy.
func (d *direction) compareApprovalSpecs() {
	for i, signal := range d.lenientModel.policy.Signals {
		index := d.strictModel.policy.FindSignalIndex(signal.Spec.Signal)
		if index < 0 {
			continue
		}
		lenientSpec := signal.Spec
		strictSpec := d.strictModel.policy.Signals[index].Spec
		name := terminal.QuoteIfNeeded(signal.Spec.Signal)
		var changes []string
		if lenientSpec.ValidFor > strictSpec.ValidFor {
			currentSpec := selectByEffect(d, lenientSpec, strictSpec)
			previousSpec := selectByEffect(d, strictSpec, lenientSpec)
			changes = append(changes, fmt.Sprintf("a signature for %s is valid for up to %s, was %s", name, wire.Window(currentSpec.ValidFor), wire.Window(previousSpec.ValidFor)))
		}
		if acceptsMoreSignatures(lenientSpec, strictSpec) {
			changes = append(changes, fmt.Sprintf("%s requires %s; it required %s", name, formatSigners(selectByEffect(d, lenientSpec, strictSpec)), formatSigners(selectByEffect(d, strictSpec, lenientSpec))))
		}
		bindings := []bindingPair{
			{strictPath: strictSpec.ResourceID, lenientPath: lenientSpec.ResourceID, label: "the resource ID"},
			{strictPath: strictSpec.Value, lenientPath: lenientSpec.Value, label: "the amount"},
		}
		if strictSpec.Value != "" && lenientSpec.Value != "" {
			bindings = append(bindings, bindingPair{strictPath: d.strictModel.policy.Signals[index].GetCurrencyPath(), lenientPath: signal.GetCurrencyPath(), label: "the currency"})
		}
		for _, binding := range bindings {
			if binding.strictPath != "" && binding.strictPath != binding.lenientPath {
				changes = append(changes, fmt.Sprintf("a signature for %s %s binds %s as %s", name, selectByEffect(d, "no longer", "now"), terminal.QuoteIfNeeded(binding.strictPath), binding.label))
			}
		}
		for _, text := range changes {
			var example *Example
			if point, _ := d.findPoint(d.lenientModel.translateSignedSignal(i), d.lenientModel.actualRules.approvalFormula); point != nil {
				example = d.lenientModel.buildExample(point)
			}
			d.reportChange(text, example)
		}
	}
}

// listRedefinitions returns a note for each signal whose type, path or link differs between oldPolicy and newPolicy.
func listRedefinitions(oldPolicy, newPolicy *engine.Policy) (notes []string) {
	for _, signalName := range slices.Sorted(maps.Keys(newPolicy.Spec.SignalsSchema)) {
		previousType := oldPolicy.Spec.SignalsSchema[signalName]
		currentType := newPolicy.Spec.SignalsSchema[signalName]
		if previousType != "" && previousType != currentType {
			notes = append(notes, fmt.Sprintf("%s now has the type %s, was %s", terminal.QuoteIfNeeded(signalName), currentType, previousType))
		}
		previousPath := oldPolicy.Spec.BoundSignals[signalName]
		currentPath := newPolicy.Spec.BoundSignals[signalName]
		if previousPath != "" && currentPath != "" && previousPath != currentPath {
			notes = append(notes, fmt.Sprintf("%s is now read from %s, was %s", terminal.QuoteIfNeeded(signalName), terminal.QuoteIfNeeded(currentPath), terminal.QuoteIfNeeded(previousPath)))
		}
		previousLink := oldPolicy.Spec.ApprovalSignals[signalName].Link
		currentLink := newPolicy.Spec.ApprovalSignals[signalName].Link
		if currentLink != "" && previousLink != currentLink {
			notes = append(notes, fmt.Sprintf("the approver link of %s is now %s", terminal.QuoteIfNeeded(signalName), terminal.QuoteIfNeeded(currentLink)))
		}
	}
	return notes
}
