package wire

import (
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// Webhook is the document that subscribes a URL to events. The ledger must not contain secrets, so URLFrom and
// SecretVariable are names of the daemon's environment variables.
type Webhook struct {
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
	// One of URL and URLFrom is set. A chat service's URL is itself a secret.
	URL            string             `json:"url,omitzero"`
	URLVariable    string             `json:"urlFrom,omitzero"`
	SecretVariable string             `json:"secretFrom,omitzero"`
	Format         string             `json:"format,omitzero"`
	EventTypes     []WebhookEventType `json:"events"`
}

// The formats of a webhook's body. The default is FormatStandard.
const (
	FormatStandard = "standard"
	FormatSlack    = "slack"
)

// WebhookEventType is a type of event that a webhook can subscribe to.
type WebhookEventType string

// The webhook event types.
const (
	WebhookPending    WebhookEventType = "pending"
	WebhookSigned     WebhookEventType = "signed"
	WebhookExpiring   WebhookEventType = "expiring"
	WebhookDecided    WebhookEventType = "decided"
	WebhookProposed   WebhookEventType = "proposed"
	WebhookMatched    WebhookEventType = "matched"
	WebhookCheckpoint WebhookEventType = "checkpoint"
)

// WebhookEventTypes lists every WebhookEventType.
var WebhookEventTypes = []WebhookEventType{WebhookPending, WebhookSigned, WebhookExpiring, WebhookDecided, WebhookProposed, WebhookMatched, WebhookCheckpoint}

// WebhookEvent is the body of a standard webhook.
type WebhookEvent struct {
	Type      WebhookEventType `json:"type"`
	Timestamp time.Time        `json:"timestamp"`
	Data      WebhookEventData `json:"data"`
}

// WebhookEventData contains the fields that apply to the event's type. It never contains request parameters.
type WebhookEventData struct {
	DeploymentID jsonvalue.Digest `json:"deployment"`
	EntryIndex   int64            `json:"entry"`
	// URL links to a console page. Opening it does not sign anything.
	URL string `json:"url,omitzero"`
	// ID identifies a pending request or a proposal.
	ID           ID          `json:"id,omitzero"`
	Agent        string      `json:"agent,omitzero"`
	Action       string      `json:"action,omitzero"`
	Resource     ResourceRef `json:"subject,omitzero"`
	Requirements []string    `json:"needs,omitempty"`
	ExpiresAt    time.Time   `json:"expiresAt,omitzero"`
	// Status is the pending request's status when the payload was built, which after an outage may be long after the
	// event.
	Status RequestStatus `json:"status,omitzero"`
	// By lists the people who signed, declined or proposed.
	By      []string       `json:"by,omitempty"`
	Outcome Outcome        `json:"outcome,omitzero"`
	Code    jsonvalue.Code `json:"code,omitzero"`
	Reason  string         `json:"reason,omitzero"`
	Change  Change         `json:"change,omitzero"`
	// Rule is the id of the playbook rule that matched in Session.
	Rule       string          `json:"rule,omitzero"`
	Session    *SessionSummary `json:"session,omitzero"`
	Checkpoint string          `json:"checkpoint,omitzero"`
}
