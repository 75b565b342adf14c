package render

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

var agentColumns = []validator.Column{
	{Title: "Actions", FormatCell: func(d *validator.LoadedDocument) string { return strings.Join(d.Agent.Actions, " ") }},
	{Title: "Rate", FormatCell: func(d *validator.LoadedDocument) string {
		return strconv.Itoa(cmp.Or(d.Agent.RequestsPerSecond, wire.DefaultRate)) + "/s"
	}},
	{Title: "Expires", FormatCell: formatAgentExpiry},
}

func formatAgentExpiry(document *validator.LoadedDocument) string {
	if document.Agent.ExpiresAt.IsZero() {
		return "never"
	}
	return terminal.FormatTime(document.Agent.ExpiresAt)
}

func analyzeAgentChange(change *Change, input *changeInput) error {
	oldAgent := input.oldDocument.Agent
	newAgent := input.newDocument.Agent
	if oldAgent != nil && newAgent != nil && oldAgent.RequiresSession && !newAgent.RequiresSession {
		change.Cautions = []string{input.draft.Name + " could then bypass a playbook's tool review by omitting the session."}
	}
	return nil
}
