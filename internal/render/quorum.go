package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// listQuorumCautions returns a caution for each rule of policy whose quorums people cannot satisfy, and for each
// signal whose self-approval check cannot identify some signers.
func listQuorumCautions(policy *engine.Policy, people []wire.Person) (cautions []string) {
	signersBySignal := make([][]wire.Person, len(policy.Signals))
	for i, signal := range policy.Signals {
		signersBySignal[i] = listEligibleSigners(people, engine.SignerQuery{Signals: policy.Signals, SignalName: signal.Spec.Signal})
		var namesWithoutAlias []string
		for _, signer := range signersBySignal[i] {
			if len(signer.Aliases) == 0 {
				namesWithoutAlias = append(namesWithoutAlias, signer.Name)
			}
		}
		if signal.Spec.NotBy != "" && len(namesWithoutAlias) > 0 {
			cautions = append(cautions, fmt.Sprintf("The person in %s cannot sign %s, but these approvers have no alias, so only their name is matched: %s.",
				terminal.QuoteIfNeeded(signal.Spec.NotBy), terminal.QuoteIfNeeded(signal.Spec.Signal), JoinNames(namesWithoutAlias)))
		}
	}
	isChecked := map[engine.SignalSet]bool{0: true}
	for _, rule := range policy.Spec.Rules {
		requiredSignalMask := policy.GetRequiredSignals(rule)
		if isChecked[requiredSignalMask] {
			continue
		}
		isChecked[requiredSignalMask] = true
		if !isQuorumFeasible(policy, requiredSignalMask, signersBySignal) {
			cautions = append(cautions, fmt.Sprintf("Rule %s can never approve with the people enrolled: too few different approvers can sign for %s.",
				terminal.QuoteIfNeeded(rule.ID), FormatList(policy.ListSignalNames(requiredSignalMask))))
		}
	}
	return cautions
}

// listEligibleSigners returns the people who pass engine.CheckSigner for query with at least one of their keys.
func listEligibleSigners(people []wire.Person, query engine.SignerQuery) (signers []wire.Person) {
	for _, person := range people {
		query.Person = &person
		query.KeyAssurance = engine.NewKeyAssurance(slices.ContainsFunc(ParseKeys(&person), canVerifyUser))
		if engine.CheckSigner(query) == nil {
			signers = append(signers, person)
		}
	}
	return signers
}

// canVerifyUser reports whether key is a passkey or a FIDO key.
func canVerifyUser(key approvals.Key) bool {
	return key.Passkey != nil || strings.HasPrefix(key.Line, "sk-")
}

// isQuorumFeasible tests Hall's condition: every subset of the signals in requiredSignalMask has at least as many
// distinct eligible signers as the sum of its quorums. signersBySignal is indexed like policy.Signals.
func isQuorumFeasible(policy *engine.Policy, requiredSignalMask engine.SignalSet, signersBySignal [][]wire.Person) bool {
	for subset := requiredSignalMask; subset != 0; subset = (subset - 1) & requiredSignalMask {
		signatureCount := 0
		signerNames := map[string]bool{}
		for i := range policy.Signals {
			if !subset.Has(i) {
				continue
			}
			signatureCount += policy.Signals[i].GetQuorum()
			for _, signer := range signersBySignal[i] {
				signerNames[signer.Name] = true
			}
		}
		if len(signerNames) < signatureCount {
			return false
		}
	}
	return true
}
