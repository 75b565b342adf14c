package validator

import (
	"crypto/ed25519"
	_ "embed"
	"encoding/base64"
	"encoding/json/v2"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/source.schema.json
var sourceSchema []byte

var sourceKind = &Kind{
	Name:          wire.KindSource,
	PluralTitle:   "Sources",
	Description:   "External systems that supply signals to policies",
	NameField:     "name",
	Schema:        sourceSchema,
	CheckDocument: (*Report).checkSource,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Source)
	},
}

func (r *Report) checkSource(source jsonvalue.Value) {
	if r.checkTemplate("/url", source.Get("url"), engine.SubjectPlaceholder) {
		r.checkSourceURL(engine.Template(source.Get("url").Text()))
	}
	if keyBytes, _ := base64.StdEncoding.DecodeString(source.Get("publicKey").Text()); len(keyBytes) == ed25519.PublicKeySize {
		key, err := ssh.NewPublicKey(ed25519.PublicKey(keyBytes))
		if err == nil {
			_, err = approvals.ParsePublicKey(approvals.FormatPublicKey(key))
		}
		if err != nil {
			r.AddError(CodeKeyInvalid, "/publicKey", "%v", err)
		}
	}
}

func (r *Report) checkSourceURL(template engine.Template) {
	sampleURL, err := template.ExpandPlaceholders(func(string) jsonvalue.Value { return jsonvalue.String("x") })
	if err == nil {
		err = outbound.CheckURL(sampleURL)
	}
	placeholders := template.ListPlaceholders()
	switch {
	case err != nil:
		r.AddError(jsonvalue.CodeInvalidField, "/url", "%v", err)
	case strings.Contains(string(template), "#"):
		r.AddError(jsonvalue.CodeInvalidField, "/url", "the URL fragment after # is never sent to a server; remove it")
	case !slices.Contains(placeholders, engine.SubjectPlaceholder) || slices.Contains(placeholders, "action") || slices.Contains(placeholders, "target"):
		r.AddError(jsonvalue.CodeInvalidField, "/url", "a source's URL must contain {subject}, or every request would receive the same response; its only other placeholders may be {parameters.…}")
	}
}
