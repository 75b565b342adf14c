package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"time"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/agent.schema.json
var agentSchema []byte

var agentKind = &Kind{
	Name:          wire.KindAgent,
	PluralTitle:   "Agents",
	Description:   "Enrolled agents, with their granted actions and tokens",
	NameField:     "name",
	Schema:        agentSchema,
	CheckDocument: (*Report).checkAgent,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Agent)
	},
}

func (r *Report) checkAgent(agent jsonvalue.Value) {
	r.checkDistinct("/actions", agent.Get("actions").Items())
	r.checkTime("/expiresAt", agent.Get("expiresAt"))
	var hashes []jsonvalue.Value
	for i, token := range agent.Get("tokens").Items() {
		r.checkTime(appendIndex("/tokens", i)+"/expiresAt", token.Get("expiresAt"))
		hashes = append(hashes, token.Get("hash"))
	}
	r.checkDistinct("/tokens", hashes)
}

func (r *Report) checkTime(pointer jsontext.Pointer, value jsonvalue.Value) {
	if value.Kind() != jsonvalue.KindString {
		return
	}
	// The zero time means "no expiry" after decoding, so a time before 1970 is rejected.
	var timestamp time.Time
	if err := json.Unmarshal(value.AppendCanonical(nil), &timestamp); err != nil || timestamp.Unix() < 0 {
		r.AddError(jsonvalue.CodeInvalidField, pointer, "%s is not a time; write an RFC 3339 timestamp with its zone, such as 2030-03-31T18:30:00Z", hint.QuoteText(value.Text()))
	}
}
