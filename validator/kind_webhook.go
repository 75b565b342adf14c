package validator

import (
	"cmp"
	_ "embed"
	"encoding/json/v2"
	"strings"

	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/webhook.schema.json
var webhookSchema []byte

var webhookKind = &Kind{
	Name:          wire.KindWebhook,
	PluralTitle:   "Webhooks",
	Description:   "Endpoints that receive event notifications",
	NameField:     "name",
	Schema:        webhookSchema,
	CheckDocument: (*Report).checkWebhook,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Webhook)
	},
	Columns: []Column{
		{Title: "Events", FormatCell: formatWebhookEvents},
		{Title: "Format", FormatCell: func(d *LoadedDocument) string { return cmp.Or(d.Webhook.Format, wire.FormatStandard) }},
		{Title: "To", FormatCell: func(d *LoadedDocument) string { return cmp.Or(d.Webhook.URL, "$"+d.Webhook.URLVariable) }},
	},
}

func formatWebhookEvents(document *LoadedDocument) string {
	names := make([]string, len(document.Webhook.EventTypes))
	for i, eventType := range document.Webhook.EventTypes {
		names[i] = string(eventType)
	}
	return strings.Join(names, ", ")
}

func (r *Report) checkWebhook(webhook jsonvalue.Value) {
	r.checkDistinct("/events", webhook.Get("events").Items())
	url := webhook.Get("url")
	isSlack := webhook.Get("format").Text() == wire.FormatSlack
	switch {
	case url.IsZero() == webhook.Get("urlFrom").IsZero():
		r.AddError(jsonvalue.CodeInvalidField, "", `a webhook must have "url" or "urlFrom", and not both`)
	case url.Text() == "":
	case isSlack && webhook.Get("secretFrom").IsZero():
		r.AddError(jsonvalue.CodeInvalidField, "/url", `a chat URL is a credential, and the ledger stores this document permanently; put the URL in the daemon's environment, and name that variable in "urlFrom"`)
	default:
		if err := outbound.CheckURL(url.Text()); err != nil {
			r.AddError(jsonvalue.CodeInvalidField, "/url", "%v", err)
		}
	}
	if !isSlack && webhook.Get("secretFrom").IsZero() {
		r.AddError(CodeMissingField, "", `"secretFrom" is missing; name the variable, such as PARMANA_SECRET_ERP, that contains the key which signs each message`)
	}
}
