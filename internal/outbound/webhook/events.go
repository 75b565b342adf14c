package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// The batch limits bound the duration of one read transaction.
const (
	maxBatchEntries  = 2000
	maxBatchMessages = 100
)

// reminderScanInterval is the minimum time between scans for expiring requests.
const reminderScanInterval = 15 * time.Second

// message is an event with its delivery metadata.
type message struct {
	wire.WebhookEvent
	id string
	// resumeIndex is the entry index at which reading resumes if this message is not delivered.
	resumeIndex int64
}

// eventReader derives one webhook's messages from a snapshot of the ledger.
type eventReader struct {
	view    *statemachine.View
	log     *ledger.Log
	service *service.Service
	webhook *wire.Webhook
}

func (r eventReader) isSubscribed(eventType wire.WebhookEventType) bool {
	return slices.Contains(r.webhook.EventTypes, eventType)
}

// readBatch returns the next messages from position c, and the cursor that applies after they are delivered.
func (r eventReader) readBatch(c cursor) (messages []message, nextCursor cursor, err error) {
	endIndex := min(r.log.Head.Size, c.NextIndex+maxBatchEntries)
	for ; c.NextIndex < endIndex && len(messages) < maxBatchMessages; c.NextIndex++ {
		entryMessages, err := r.buildEntryMessages(c.NextIndex)
		if err != nil {
			return nil, c, err
		}
		messages = append(messages, slices.DeleteFunc(entryMessages, func(m message) bool { return !r.isSubscribed(m.Type) })...)
	}
	if c.RemindedUntil.After(r.view.Now) {
		c.RemindedUntil = r.view.Now // A clock reset lowered the ledger's time.
	}
	var scheduledMessages []message
	if r.isSubscribed(wire.WebhookExpiring) && r.view.Now.Sub(c.RemindedUntil) >= reminderScanInterval {
		if scheduledMessages, err = r.buildReminders(c.RemindedUntil); err != nil {
			return nil, c, err
		}
		c.RemindedUntil = r.view.Now
	}
	if today := r.view.Now.UTC().Format(time.DateOnly); r.isSubscribed(wire.WebhookCheckpoint) && c.CheckpointDate != today {
		c.CheckpointDate = today
		data := wire.WebhookEventData{EntryIndex: r.log.Head.Size - 1, Checkpoint: r.log.Head.Checkpoint}
		scheduledMessages = append(scheduledMessages, r.newMessage(wire.WebhookCheckpoint, r.view.Now, today, data))
	}
	for _, m := range scheduledMessages {
		m.resumeIndex = c.NextIndex
		messages = append(messages, m)
	}
	return messages, c, nil
}

// newMessage returns a message with a deterministic ID. eventKey identifies the event among those of eventType.
func (r eventReader) newMessage(eventType wire.WebhookEventType, timestamp time.Time, eventKey string, data wire.WebhookEventData) message {
	data.DeploymentID = r.view.State.Deployment
	// The digest includes the restore index, because entry indexes are reused after a restore.
	digest := jsonvalue.ComputeDigest(fmt.Appendf(nil, "%s %d %s %s", data.DeploymentID, r.view.State.GetRestoreIndex(), eventType, eventKey))
	return message{
		Type:        eventType,
		Timestamp:   timestamp,
		Data:        data,
		id:          "msg_" + string(digest[len(digest)-32:]),
		resumeIndex: data.EntryIndex,
	}
}

func (r eventReader) buildEntryMessages(index int64) ([]message, error) {
	encodedEntry, err := r.log.ReadEntry(index)
	if err != nil {
		return nil, err
	}
	if ledger.IsDecisionText(encodedEntry) && !r.isSubscribed(wire.WebhookPending) && !r.isSubscribed(wire.WebhookDecided) {
		return nil, nil
	}
	entry, err := ledger.DecodeSummary(encodedEntry)
	switch {
	case err != nil:
		return nil, err
	case entry.Statement != nil:
		return r.buildStatementMessages(entry)
	case entry.Turn != nil:
		return r.buildTurnMessages(entry), nil
	case entry.Decision == nil:
		return nil, nil
	}
	response := entry.Decision.Response
	switch {
	case response.Pending == nil:
		return r.buildDecisionMessages(entry)
	case entry.Decision.OpenedAtIndex != 0 || !r.isSubscribed(wire.WebhookPending):
		return nil, nil
	}
	data, _, err := r.describeRequest(response.Pending.ID, index)
	data.Requirements = listRequirementNames(response.Pending.Requirements)
	return []message{r.newMessage(wire.WebhookPending, entry.Time, fmt.Sprint(index), data)}, err
}

func (r eventReader) buildTurnMessages(entry *ledger.Entry) (messages []message) {
	turn := entry.Turn
	for _, alert := range turn.Alerts {
		if alert.Webhook == r.webhook.Name {
			messages = append(messages, r.newMessage(wire.WebhookMatched, entry.Time, fmt.Sprint(entry.Index, " ", alert.Rule), wire.WebhookEventData{
				EntryIndex: entry.Index, URL: r.buildEntryURL(entry.Index), Agent: turn.Agent, Rule: alert.Rule, Session: turn.BuildSessionSummary(entry.Index),
			}))
		}
	}
	return messages
}

func (r eventReader) buildDecisionMessages(entry *ledger.Entry) ([]message, error) {
	event := events.DescribeEntry(entry)
	// These codes mean that an agent repeated a closed request, whose outcome has already been sent.
	if event.Code == wire.CodeApprovalUsed || event.Code == wire.CodeApprovalDeclined || !r.isSubscribed(wire.WebhookDecided) {
		return nil, nil
	}
	data := wire.WebhookEventData{
		EntryIndex: entry.Index, URL: r.buildEntryURL(entry.Index), Agent: event.Agent, Action: event.Action, Resource: event.Subject(),
		By: event.Signers, Outcome: event.Outcome, Code: event.Code, Reason: event.Reason,
	}
	if entry.Decision.OpenedAtIndex != 0 {
		requests, err := r.view.DescribeDuplicates(entry.Decision.OpenedAtIndex)
		if err != nil {
			return nil, err
		}
		for _, request := range requests {
			data.ID = request.ID
			data.URL = r.buildRequestURL(request.ID)
		}
	}
	return []message{r.newMessage(wire.WebhookDecided, entry.Time, fmt.Sprint(entry.Index), data)}, nil
}

func (r eventReader) buildStatementMessages(entry *ledger.Entry) (messages []message, err error) {
	var statement approvals.Signed
	if err := jsonvalue.Decode([]byte(entry.Statement.Statement), &statement.Statement); err != nil {
		return nil, fmt.Errorf("cannot decode the statement in entry %d: %w", entry.Index, err)
	}
	if statement.Type == approvals.TypeProposal {
		return []message{r.newMessage(wire.WebhookProposed, entry.Time, fmt.Sprint(entry.Index), wire.WebhookEventData{
			EntryIndex: entry.Index, ID: statement.Nonce, URL: r.service.Links.BuildURL("proposals", statement.Nonce.String()),
			Change: statement.GetChange(), By: []string{statement.Signer}, Reason: statement.Reason,
		})}, nil
	}
	if !statement.Type.IsRequestScoped() {
		return nil, nil
	}
	for _, item := range statement.SplitBatch() {
		unmetRequirements, isCounted, err := r.view.GetSignatureProgress(item.Nonce, entry.Index)
		if err != nil {
			return nil, err
		}
		if statement.Type == approvals.TypeBatch && !isCounted {
			continue // The item was skipped when the batch was applied.
		}
		data, _, err := r.describeRequest(item.Nonce, entry.Index)
		if problem, ok := errors.AsType[*wire.Problem](err); ok && problem.Code == wire.CodeNotFound {
			continue // The item revokes a pre-signed approval, which has no pending request.
		}
		if err != nil {
			return nil, err
		}
		eventType := wire.WebhookSigned
		data.By = []string{item.Signer}
		data.Requirements = listRequirementNames(unmetRequirements)
		if item.Type != approvals.TypeApproval {
			eventType = wire.WebhookDecided
			data.Requirements = nil
			data.Outcome = wire.Reject
			data.Code = wire.CodeApprovalDeclined
			data.Reason = item.Reason
		}
		messages = append(messages, r.newMessage(eventType, entry.Time, fmt.Sprint(entry.Index, " ", item.Nonce), data))
	}
	return messages, nil
}

// describeRequest returns the event data for the pending request id, and the request. The data has the request's
// current status and requirements, not those at entryIndex.
func (r eventReader) describeRequest(id wire.ID, entryIndex int64) (wire.WebhookEventData, *wire.PendingRequest, error) {
	pending, err := r.view.GetPendingRequest(id)
	if err != nil {
		return wire.WebhookEventData{}, nil, err
	}
	return wire.WebhookEventData{
		EntryIndex: entryIndex, ID: id, URL: r.buildRequestURL(id), Agent: pending.Agent, Action: pending.Request.Action,
		Resource: admin.GetDisplaySubject(pending, "").ToResourceRef(), Status: pending.Status, Requirements: listRequirementNames(pending.Requirements), ExpiresAt: pending.ExpiresAt,
	}, pending, nil
}

func (r eventReader) buildEntryURL(index int64) string {
	return r.service.Links.BuildURL("trail", fmt.Sprint(index))
}

func (r eventReader) buildRequestURL(id wire.ID) string {
	return r.service.Links.BuildURL("requests", id.String())
}

func listRequirementNames(requirements []wire.ApprovalRequirement) (names []string) {
	for _, requirement := range requirements {
		names = append(names, cmp.Or(requirement.Signal, requirement.Guard, "approval"))
	}
	return names
}

// buildReminders returns a message for each open request whose reminder time is after since and not in the future.
// The reminder time precedes the expiry by a quarter of the request's lifetime, or by 12 hours if that is less.
func (r eventReader) buildReminders(since time.Time) (messages []message, err error) {
	openRequests, err := r.view.ListOpenRequests("*")
	for _, request := range openRequests {
		lifetime := request.ExpiresAt.Sub(request.ID.Time())
		remindAt := request.ExpiresAt.Add(-min(lifetime/4, 12*time.Hour))
		if !remindAt.After(since) || remindAt.After(r.view.Now) {
			continue
		}
		data, pending, err := r.describeRequest(request.ID, request.EntryIndex)
		if err != nil {
			return nil, err
		}
		if pending.Status == wire.StatusOpen && pending.Denial == nil {
			messages = append(messages, r.newMessage(wire.WebhookExpiring, remindAt.UTC(), request.ID.String(), data))
		}
	}
	return messages, err
}
