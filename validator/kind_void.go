package validator

import (
	_ "embed"
	"encoding/json/v2"

	"github.com/parmana/parmana/wire"
)

//go:embed schemas/void.schema.json
var voidSchema []byte

var voidKind = &Kind{
	Name:          wire.KindVoid,
	PluralTitle:   "Voids",
	Description:   "Reversals that release a permit's budget charges",
	NameField:     "name",
	IsAppliedOnce: true,
	Schema:        voidSchema,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Void)
	},
}
