package validator

import (
	_ "embed"
	"encoding/json/v2"

	"github.com/parmana/parmana/wire"
)

//go:embed schemas/freeze.schema.json
var freezeSchema []byte

var freezeKind = &Kind{
	Name:        wire.KindFreeze,
	PluralTitle: "Freezes",
	Description: "Emergency blocks on requests or signers",
	NameField:   "name",
	Schema:      freezeSchema,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Freeze)
	},
	Columns: []Column{
		{Title: "Stops", FormatCell: func(d *LoadedDocument) string { return d.Freeze.String() }},
		{Title: "Reason", FormatCell: func(d *LoadedDocument) string { return d.Freeze.FormatReason() }},
	},
}
