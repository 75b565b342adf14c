package statemachine

import (
	"cmp"
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// maxFreezesPerSigner limits the active freezes of one signer, because every decision reads every freeze. The
// limit is per signer, so that one person cannot block another person's freeze.
const maxFreezesPerSigner = 100

// checkFreezes returns a denial if a freeze covers agent's action or, if person is not empty, that person's
// approval of the action.
func (s *State) checkFreezes(agent, action, person string) *wire.Denial {
	var earliestFreeze *activeDocument
	for _, document := range s.documents[wire.KindFreeze] {
		scope := document.Freeze.Scope
		isCovered := scope.Person == person && cmp.Or(scope.Agent, agent) == agent && engine.MatchPattern(cmp.Or(scope.Action, "*"), action)
		if isCovered && (earliestFreeze == nil || document.record.EntryIndex < earliestFreeze.record.EntryIndex) {
			earliestFreeze = document
		}
	}
	if earliestFreeze == nil {
		return nil
	}
	// The denial omits the freeze's reason, which may describe an investigation of this agent.
	return wire.Denyf(wire.CodeFrozen, "A freeze has blocked %s since entry %d. A maker and a checker can lift it.", earliestFreeze.Freeze.Scope, earliestFreeze.record.EntryIndex)
}

// ListFreezes returns the active freezes.
func (s *State) ListFreezes() []wire.Freeze {
	var freezes []wire.Freeze
	for _, record := range s.ListDocuments(wire.KindFreeze) {
		freeze := *s.findDocument(wire.KindFreeze, record.Name).Freeze
		freeze.Reason = freeze.FormatReason()
		freezes = append(freezes, freeze)
	}
	return freezes
}

// applyFreeze needs one signer, because a freeze only restricts. Each freeze is a separate document, so that
// lifting an earlier freeze never lifts a later one.
func (t *Txn) applyFreeze(statement *approvals.Signed) error {
	if err := t.checkScope(statement.Scope); err != nil {
		return err
	}
	signerFreezes := slices.DeleteFunc(t.State.ListDocuments(wire.KindFreeze), func(d wire.DocumentRecord) bool { return d.Maker != statement.Signer })
	if len(signerFreezes) >= maxFreezesPerSigner {
		return wire.Problemf(wire.CodeChangeRejected, "%s has %d active freezes, which is the maximum; lift a freeze, or have another person sign", statement.Signer, len(signerFreezes))
	}
	return t.imposeFreeze(wire.Freeze{Scope: statement.Scope, Reason: statement.Reason}, statement.Signer)
}

// checkScope rejects a scope with an unknown agent, person or action, because such a freeze would block nothing.
func (v *View) checkScope(scope wire.Scope) error {
	history := v.getHistory()
	switch {
	case scope.Action != "" && !history.HasAction(scope.Action):
		suggestion := hint.SuggestName(scope.Action, v.State.listActions(), "list the policies to see their actions")
		return wire.Problemf(wire.CodeNotFound, "no policy or catalog has an action that matches %s; %s", hint.QuoteText(scope.Action), suggestion)
	case scope.Agent != "" && !history.HasAgent(scope.Agent):
		return v.State.newNotFoundProblem(wire.KindAgent, scope.Agent)
	case scope.Person != "" && v.State.findDocument(wire.KindPerson, scope.Person) == nil:
		return v.State.newNotFoundProblem(wire.KindPerson, scope.Person)
	}
	return nil
}

// validateFreeze checks the document that a freeze statement would impose with the current validator.
func validateFreeze(statement *approvals.Signed) error {
	value, err := jsonvalue.Encode(wire.Freeze{Name: FormatFreezeName(1), Scope: statement.Scope, Reason: statement.Reason})
	if err != nil {
		return err
	}
	if document, report := validator.CheckDocument(wire.KindFreeze, value); document == nil {
		return wire.Problemf(wire.CodeStatementInvalid, "the freeze is invalid: %s", report.Errors[0].Message)
	}
	return nil
}

// imposeFreeze activates freeze, named after the current entry index. signer is empty for an automatic freeze.
func (t *Txn) imposeFreeze(freeze wire.Freeze, signer string) error {
	freeze.Name = FormatFreezeName(t.Index)
	value, err := jsonvalue.Encode(freeze)
	if err != nil {
		return err
	}
	document, err := validator.ReloadWithRules(t.State.Rules, wire.KindFreeze, value)
	if err != nil {
		return err
	}
	t.storeDocumentText(document)
	t.replaceDocument(wire.KindFreeze, document.Name, document, signer, "")
	return nil
}

// FormatFreezeName returns the name of the freeze imposed by the entry at index, which is index in decimal.
func FormatFreezeName(index int64) string { return jsonvalue.NewInteger(int(index)).String() }
