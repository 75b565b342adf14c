// Package events describes ledger entries as the rows that searches and reports show.
package events

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// DescribeEntry returns the event that summarizes entry.
func DescribeEntry(entry *ledger.Entry) wire.Event {
	event := wire.Event{Entry: entry.Index, Time: entry.Time}
	switch entry.GetType() {
	case ledger.EntryGenesis:
		var names []string
		for _, founder := range entry.Genesis.Founders {
			names = append(names, founder.Name)
		}
		event.Type = wire.EventGenesis
		event.Detail = "founded by " + strings.Join(names, ", ")
	case ledger.EntryUpgrade:
		event.Type = wire.EventUpgrade
		event.Detail = fmt.Sprintf("upgraded to format %d and semantics %d", entry.Upgrade.FormatVersion, entry.Upgrade.SemanticsVersion)
	case ledger.EntryClockReset:
		event.Type = wire.EventClockReset
		event.Detail = "the operator set the ledger's time back from " + terminal.FormatTime(entry.ClockReset.FromTime)
	case ledger.EntryKeyReplacement:
		event.Type = wire.EventKeyReplacement
		event.Detail = "the lost log key was replaced; the log's key is now " + entry.KeyReplacement.LogKey
		event.Signers = entry.KeyReplacement.Signers[:]
	case ledger.EntryRestore:
		event.Type = wire.EventRestore
		event.Detail = "restored from a backup; any entries written after the backup were lost"
	case ledger.EntryRotation:
		event.Type = wire.EventRotation
		event.Detail = "the log and token keys were replaced; the log's key is now " + entry.Rotation.LogKey
	case ledger.EntryResult:
		describeResult(&event, entry.Result)
	case ledger.EntryTurn:
		describeTurn(&event, entry.Turn)
	case ledger.EntryReview:
		describeReview(&event, entry.Review)
	case ledger.EntryStatement:
		describeStatement(&event, entry.Statement)
	case ledger.EntryDecision:
		describeDecision(&event, entry.Decision)
	case ledger.EntryInvalid:
	}
	return event
}

func describeResult(event *wire.Event, result *ledger.Result) {
	event.Type = wire.EventResult
	event.Agent = result.Agent
	event.Action = result.Action
	event.Decision = result.DecisionIndex
	event.Result = result.Result
	event.Detail = fmt.Sprintf("entry %d: %s, reported by the %s", result.DecisionIndex, result.Status, result.Reporter)
	event.Reason = result.Detail
	if result.Reference != "" {
		event.Detail += "; reference " + terminal.QuoteIfNeeded(result.Reference)
	}
	event.VoidEntryIndex = result.VoidIndex
	if event.VoidEntryIndex != 0 {
		event.Detail += fmt.Sprintf("; DONE AFTER THE VOID at entry %d, so charged again", result.VoidIndex)
	}
}

func describeTurn(event *wire.Event, turn *ledger.Turn) {
	event.Type = wire.EventTurn
	event.Agent = turn.Agent
	event.Reason = turn.DegradedReason
	event.Detail = fmt.Sprintf("session %s, by %s %s: %s effort", terminal.QuoteIfNeeded(turn.Session), turn.Playbook.ID, turn.Playbook.Version, turn.Effort)
	if len(turn.AppliedRuleIDs) > 0 {
		event.Detail += "; matched " + strings.Join(turn.AppliedRuleIDs, ", ")
	}
	if turn.DegradedReason != "" {
		event.Detail += "; degraded"
	}
	for _, kind := range turn.Reviews {
		event.Detail += fmt.Sprintf("; %s review", kind)
	}
}

func describeReview(event *wire.Event, review *ledger.Review) {
	event.Type = wire.EventReview
	event.Agent = review.Agent
	event.Reason = review.DegradedReason
	event.Detail = fmt.Sprintf("session %s, after the turn at entry %d: %s review, %s", terminal.QuoteIfNeeded(review.Session), review.TurnIndex, review.Kind, review.Verdict)
	if len(review.ViolatedRules) > 0 {
		event.Detail += "; against " + strings.Join(review.ViolatedRules, ", ")
	}
}

func describeDecision(event *wire.Event, decision *ledger.Decision) {
	response := decision.Response
	event.Type = wire.EventDecision
	event.Agent = decision.Agent
	event.Action = decision.Action
	event.Subjects = slices.Clone(decision.Subjects)
	event.Outcome = response.Outcome
	event.Code = response.Code
	event.Policy = response.Policy
	event.Rule = response.Rule
	event.Reason = response.Reason
	event.DecisionID = response.DecisionID
	event.Guards = response.Guards
	event.MonitoredGuards = decision.MonitoredGuards
	event.Session = response.Session
	if len(event.MonitoredGuards) > 0 {
		event.Detail = strings.TrimSpace(string(response.Code) + " " + response.Rule)
	}
	for _, guard := range event.MonitoredGuards {
		event.Detail += fmt.Sprintf("; %s would %s", guard.Code, guard.Effect)
	}
	if amountIndex := slices.IndexFunc(event.Subjects, wire.ResourceRef.HasAmount); amountIndex > 0 {
		event.Subjects[0], event.Subjects[amountIndex] = event.Subjects[amountIndex], event.Subjects[0]
	}
	for _, signature := range decision.SignedBy {
		if !slices.Contains(event.Signers, signature.Signer) {
			event.Signers = append(event.Signers, signature.Signer)
		}
	}
	if decision.Request != nil {
		event.Parameters = decision.Request.Parameters
		event.Sources = decision.Sources
	}
}

func describeStatement(event *wire.Event, submission *wire.Submission) {
	statement := ParseStatement(submission.Envelope)
	event.Type = string(statement.Type)
	event.Signers = []string{statement.Signer}
	event.Reason = statement.Reason
	event.Agent = statement.Agent
	event.Action = statement.Action
	event.Proposal = statement.ProposalID
	event.Change = statement.GetChange()
	switch statement.Type {
	case approvals.TypeApproval:
		event.Subjects = []wire.ResourceRef{{ResourceID: statement.ResourceID, Value: statement.Value}}
	case approvals.TypeBatch:
		for i, item := range statement.Items {
			if i == 0 {
				event.Agent = item.Agent
				event.Action = item.Action
			} else if item.Agent != event.Agent || item.Action != event.Action {
				event.Agent = ""
				event.Action = ""
			}
			event.Subjects = append(event.Subjects, wire.ResourceRef{ResourceID: item.ResourceID, Value: item.Value})
		}
		event.Detail = "a signature for " + terminal.FormatCount(len(statement.Items), "request", "requests") + ", valid for each request that was still open"
	case approvals.TypeProposal:
		event.Proposal = statement.Nonce
		event.Detail = describeChange(event.Change) + describeDocument(submission.Document)
		describeVoid(event, submission.Document)
	case approvals.TypeStepUp:
		event.Detail = describeChange(event.Change)
		describeVoid(event, submission.Document)
	case approvals.TypeKeyRevocation:
		event.Detail = "revoke their own key " + statement.RevokedKeyFingerprint
	case approvals.TypeFreeze:
		event.Detail = "freeze " + statement.Scope.String()
	case approvals.TypeApprovalRevocation:
		event.Detail = "the approval with the nonce " + statement.Nonce.String()
	case approvals.TypeDecline:
		event.Detail = "request " + statement.Nonce.String()
	case approvals.TypeRejection, approvals.TypeWithdrawal:
		event.Detail = "proposal " + statement.ProposalID.String()
	case approvals.TypeLogin, approvals.TypeKeyReplacement:
		// A valid ledger has no statement entry of these types.
	}
}

// describeVoid links the proposal or step-up of a void to its permit. Only a proposal has a document.
func describeVoid(event *wire.Event, document jsonvalue.Value) {
	if event.Change.Kind != wire.KindVoid {
		return
	}
	void := wire.Void{Name: event.Change.Name}
	if !document.IsZero() && jsonvalue.Decode(document.AppendCanonical(nil), &void) == nil {
		event.Agent = void.Agent
		event.Action = void.Action
		event.Subjects = void.Resources
		event.Reason = void.Reason
	}
	event.Decision = void.GetEntryIndex()
	if void.RefundReference != "" {
		event.Detail += "; returned as " + terminal.QuoteIfNeeded(void.RefundReference)
	}
}

func describeChange(change wire.Change) string {
	if change.Kind == wire.KindVoid {
		return "void the permit at entry " + change.Name
	}
	return fmt.Sprintf("%s %s %s", strings.ToLower(change.GetVerb()), change.Kind, change.Name)
}

func describeDocument(document jsonvalue.Value) (text string) {
	if version := cmp.Or(document.Get("policyVersion"), document.Get("version")); version.IsPresent() {
		text = " " + version.Text()
	}
	for _, field := range []string{"roles", "actions", "keys"} {
		var items []string
		for _, item := range document.Get(field).Items() {
			items = append(items, item.Text())
		}
		if field == "keys" {
			items = approvals.ComputeFingerprints(items)
		}
		if len(items) > 0 {
			text += "; " + field + " " + strings.Join(items, ", ")
		}
	}
	return text
}
