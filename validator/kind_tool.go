package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/tool.schema.json
var toolSchema []byte

var toolKind = &Kind{
	Name:          wire.KindTool,
	PluralTitle:   "Tools",
	Description:   "Catalogs of each server's tools and their effects",
	NameField:     "server",
	Schema:        toolSchema,
	CheckDocument: (*Report).checkCatalog,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Catalog)
	},
	Columns: []Column{{Title: "Tools", FormatCell: formatEffectCounts}},
}

// formatEffectCounts returns the number of tools with each effect in the catalog document.
func formatEffectCounts(document *LoadedDocument) string {
	counts := map[wire.ToolEffect]int{}
	for _, tool := range document.Catalog.Tools {
		counts[tool.Effect]++
	}
	var parts []string
	for _, effect := range wire.ToolEffects {
		if counts[effect] > 0 {
			parts = append(parts, fmt.Sprint(counts[effect], " ", effect))
		}
	}
	return strings.Join(parts, ", ")
}

var (
	serverNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]*(_[A-Za-z0-9-]+)*$`)
	toolNamePattern   = regexp.MustCompile(`^[A-Za-z0-9_.:/-]{1,128}$`)
)

// CheckServerName returns an error unless name can be separated unambiguously from a tool's name, both in an
// action (SERVER.TOOL) and in the name that the MCP gateway serves.
func CheckServerName(name string) error {
	if len(name) > 64 || !serverNamePattern.MatchString(name) {
		return errors.New("a server's name must be up to 64 letters, digits and -, with single _ between them and no dot or space")
	}
	return nil
}

// CheckToolName returns an error if name cannot be part of an action.
func CheckToolName(name string) error {
	if !toolNamePattern.MatchString(name) {
		return errors.New("a tool's name must be up to 128 letters, digits and _ . : / -")
	}
	return nil
}

func (r *Report) checkCatalog(catalog jsonvalue.Value) {
	if server := catalog.Get("server"); server.Kind() == jsonvalue.KindString {
		if err := CheckServerName(server.Text()); err != nil {
			r.AddError(jsonvalue.CodeInvalidField, "/server", "%v", err)
		}
	}
	for _, name := range listMemberNames(catalog.Get("tools")) {
		if err := CheckToolName(name); err != nil {
			r.AddError(jsonvalue.CodeInvalidField, jsontext.Pointer("/tools").AppendToken(name), "%v", err)
		}
	}
}
