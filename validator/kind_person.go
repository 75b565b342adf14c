package validator

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

//go:embed schemas/person.schema.json
var personSchema []byte

var personKind = &Kind{
	Name:          wire.KindPerson,
	PluralTitle:   "People",
	Description:   "Enrolled people, with their roles and keys",
	NameField:     "name",
	Schema:        personSchema,
	CheckDocument: (*Report).checkPerson,
	CompileDocument: func(document *LoadedDocument, canonicalJSON []byte) error {
		return json.Unmarshal(canonicalJSON, &document.Person)
	},
}

func (r *Report) checkPerson(person jsonvalue.Value) {
	r.checkDistinct("/roles", person.Get("roles").Items())
	var builtInRoles []string
	for _, role := range wire.BuiltInRoles {
		builtInRoles = append(builtInRoles, string(role))
	}
	for i, role := range person.Get("roles").Items() {
		if closestRole := hint.FindClosestName(role.Text(), builtInRoles); closestRole != "" && closestRole != role.Text() {
			r.AddNote(CodeRoleLookalike, appendIndex("/roles", i), "the role %s grants no permission; did you mean %s?", hint.QuoteText(role.Text()), closestRole)
		}
	}
	for _, expiry := range person.Get("until").Members() {
		pointer := jsontext.Pointer("/until").AppendToken(expiry.Name)
		r.checkTime(pointer, expiry.Value)
		if !slices.Contains(person.Get("roles").Items(), jsonvalue.String(expiry.Name)) {
			r.AddError(jsonvalue.CodeInvalidField, pointer, "%s is not in \"roles\", so its expiry has no effect; correct the name, or remove it", hint.QuoteText(expiry.Name))
		}
	}
	fingerprints := make([]jsonvalue.Value, len(person.Get("keys").Items()))
	for i, line := range person.Get("keys").Items() {
		if key, err := approvals.ParseKey(line.Text()); err == nil {
			fingerprints[i] = jsonvalue.String(key.Fingerprint)
		} else if line.Kind() == jsonvalue.KindString {
			r.AddError(CodeKeyInvalid, appendIndex("/keys", i), "%v", err)
		}
	}
	r.checkDistinct("/keys", fingerprints)
}
