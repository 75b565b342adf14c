package webhook

import (
	"fmt"
	"strings"

	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// slackMessage is the payload of Slack's incoming webhooks, and of compatible services.
type slackMessage struct {
	Text        string `json:"text"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
	// Blocks repeats Text with Verbatim set, so that Slack does not convert URLs in the text to links.
	Blocks []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Verbatim bool   `json:"verbatim"`
}

func newSlackMessage(text string) slackMessage {
	block := slackBlock{Type: "section", Text: slackText{Type: "mrkdwn", Text: text, Verbatim: true}}
	return slackMessage{Text: text, Blocks: []slackBlock{block}}
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", `\u0060`)

// maxCodeSpanBytes bounds every message below Slack's limit of 3,000 characters. A rejected message would block
// all later messages.
const maxCodeSpanBytes = 300

// formatCodeSpan escapes and truncates untrusted text, and wraps it in a code span, which disables mentions,
// links and formatting.
func formatCodeSpan(text string) string {
	var escapedText strings.Builder
	for _, r := range text {
		if escapedText.Len() > maxCodeSpanBytes {
			return "`" + escapedText.String() + "…`"
		}
		escapedText.WriteString(slackEscaper.Replace(terminal.EscapeInvisible(string(r))))
	}
	return "`" + escapedText.String() + "`"
}

// formatRequestSummary returns the action, amount, resource and agent in data as Slack markup.
func formatRequestSummary(data wire.WebhookEventData) string {
	summary := formatCodeSpan(data.Action)
	if data.Resource.Value.IsPresent() {
		summary += " of " + formatCodeSpan(render.FormatResourceAmount(data.Resource))
	}
	if data.Resource.ResourceID != "" {
		summary += " for " + formatCodeSpan(data.Resource.ResourceID)
	}
	return summary + ", asked by " + formatCodeSpan(data.Agent)
}

func buildSlackMessage(event wire.WebhookEvent) slackMessage {
	data := event.Data
	summary := formatRequestSummary(data)
	signers := formatCodeSpan(strings.Join(data.By, ", "))
	linkLabel := "Open the request"

	var text string
	switch event.Type {
	case wire.WebhookPending:
		text = "*Needs a signature:* " + summary
		if data.Status != wire.StatusOpen {
			text = fmt.Sprintf("*Needed a signature,* and is now %s: %s", data.Status, summary)
		}
	case wire.WebhookExpiring:
		text = fmt.Sprintf("*Expires unsigned at %s:* %s", data.ExpiresAt.UTC().Format("15:04 UTC on 2 Jan"), summary)
	case wire.WebhookSigned:
		text = fmt.Sprintf("*Signed* by %s: %s", signers, summary)
		if len(data.Requirements) > 0 {
			text += ". *It needs another person's signature.*"
		}
	case wire.WebhookProposed:
		linkLabel = "Open the proposal"
		text = fmt.Sprintf("*Needs a checker:* %s proposes to %s %s %s",
			signers, strings.ToLower(data.Change.GetVerb()), data.Change.FormatObject(), formatCodeSpan(data.Change.Name))
	case wire.WebhookMatched:
		linkLabel = "Open the turn"
		text = fmt.Sprintf("*A playbook's rule has matched:* %s, in the session %s of %s",
			formatCodeSpan(data.Rule), formatCodeSpan(data.Session.ID), formatCodeSpan(data.Agent))
	case wire.WebhookCheckpoint:
		return newSlackMessage("*Today's checkpoint,* for an auditor to keep:\n```" + slackEscaper.Replace(data.Checkpoint) + "```")
	case wire.WebhookDecided:
		linkLabel = "Open the decision"
		switch data.Outcome {
		case wire.Reject, wire.Pending:
			text = "*Refused:* " + summary
		case wire.Approve:
			text = fmt.Sprintf("*Approved,* on the signature of %s: %s", signers, summary)
		case wire.Allow:
			text = "*Allowed by a guard:* " + summary
		}
	}
	if data.Reason != "" && !data.Outcome.IsPermit() {
		text += ". Reason: " + formatCodeSpan(data.Reason)
	}
	return newSlackMessage(fmt.Sprintf("%s\n<%s|%s>", text, slackEscaper.Replace(data.URL), linkLabel))
}
