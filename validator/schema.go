package validator

import (
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// GetSchema returns the JSON Schema for kind, or nil if kind is not registered.
func GetSchema(kind wire.DocumentKind) []byte {
	descriptor := FindKind(kind)
	if descriptor == nil {
		return nil
	}
	return slices.Clone(descriptor.Schema)
}

type compiledSchema struct {
	validator *jsonschema.Schema
	// source is the schema as JSON. Error messages are built from its descriptions.
	source jsonvalue.Value
}

// schemaCache maps a schema's name to its *compiledSchema.
var schemaCache sync.Map

// compileSchema compiles schemaJSON and caches the result under name. It panics if schemaJSON is invalid.
func compileSchema(name string, schemaJSON []byte) *compiledSchema {
	if cachedSchema, ok := schemaCache.Load(name); ok {
		return cachedSchema.(*compiledSchema)
	}
	source, err := jsonvalue.Parse(schemaJSON)
	if err != nil {
		panic(fmt.Sprintf("schema %q: %v", name, err))
	}
	schema := &compiledSchema{validator: jsonschema.MustCompileString("parmana:///"+name, string(schemaJSON)), source: source}
	schemaCache.Store(name, schema)
	return schema
}

// checkSchema validates value against schemaJSON, which is cached under name. value must come from
// jsonvalue.Parse, which limits exponents: package jsonschema panics on a huge exponent.
func (r *Report) checkSchema(name string, schemaJSON []byte, value jsonvalue.Value) {
	schema := compileSchema(name, schemaJSON)
	err := schema.validator.Validate(convertToUntyped(value))
	if validationErr, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		r.reportCauses(validationErr, schema.source, value)
	} else if err != nil {
		r.AddError(jsonvalue.CodeInvalidField, "", "%v", err)
	}
}

// reportCauses adds an error for each leaf of validationErr. source is the schema that document violates.
func (r *Report) reportCauses(validationErr *jsonschema.ValidationError, source, document jsonvalue.Value) {
	for _, cause := range validationErr.Causes {
		r.reportCauses(cause, source, document)
	}
	if len(validationErr.Causes) > 0 {
		return
	}
	_, keywordLocation, _ := strings.Cut(validationErr.AbsoluteKeywordLocation, "#")
	subschema := source.ResolvePointer(string(unescapePointer(keywordLocation).Parent()))
	pointer := unescapePointer(validationErr.InstanceLocation)
	value := document.ResolvePointer(string(pointer))
	switch path.Base(keywordLocation) {
	case "additionalProperties":
		allowedFields := listMemberNames(subschema.Get("properties"))
		for _, name := range listMemberNames(value) {
			if !slices.Contains(allowedFields, name) {
				suggestion := r.suggestSpelling(name, allowedFields, "remove it, or use one of "+strings.Join(allowedFields, ", "))
				r.AddError(jsonvalue.CodeUnknownField, pointer.AppendToken(name), "%s is not a field here; %s", hint.QuoteText(name), suggestion)
			}
		}
	case "required":
		for _, requiredField := range subschema.Get("required").Items() {
			if name := requiredField.Text(); value.Get(name).IsZero() && !hasMisspelling(name, value, subschema) {
				r.AddError(CodeMissingField, pointer, "%q is missing; add %s", name, getDescription(source, subschema.Get("properties").Get(name)))
			}
		}
	case "enum":
		var choices []string
		for _, choice := range subschema.Get("enum").Items() {
			choices = append(choices, choice.Text())
		}
		suggestion := r.suggestSpelling(value.Text(), choices, "use one of "+strings.Join(choices, ", "))
		r.AddError(jsonvalue.CodeInvalidField, pointer, "%.80s is not %s; %s", value, getDescription(source, subschema), suggestion)
	case "maxItems", "maxProperties", "maxLength":
		r.AddError(jsonvalue.CodeLimitExceeded, pointer, "%s is too long; it must be %s", formatFieldName(pointer), getDescription(source, subschema))
	default:
		r.AddError(jsonvalue.CodeInvalidField, pointer, "%s must be %s", formatFieldName(pointer), getDescription(source, subschema))
	}
}

// hasMisspelling reports whether object has an unknown field that is a misspelling of requiredField.
func hasMisspelling(requiredField string, object, subschema jsonvalue.Value) bool {
	return slices.ContainsFunc(listMemberNames(object), func(name string) bool {
		return subschema.Get("properties").Get(name).IsZero() && hint.FindClosestName(name, []string{requiredField}) != ""
	})
}

// getDescription returns the description of subschema, after resolving a $ref against the schema source.
func getDescription(source, subschema jsonvalue.Value) string {
	if reference, isReference := strings.CutPrefix(subschema.Get("$ref").Text(), "#"); isReference {
		subschema = source.ResolvePointer(reference)
	}
	return subschema.Get("description").Text()
}

func formatFieldName(pointer jsontext.Pointer) string {
	if pointer == "" {
		return "the document"
	}
	if i, err := strconv.Atoi(pointer.LastToken()); err == nil {
		return fmt.Sprintf("item %d of %s", i+1, hint.QuoteText(pointer.Parent().LastToken()))
	}
	return hint.QuoteText(pointer.LastToken())
}

// unescapePointer removes the URL escaping that package jsonschema applies to the JSON Pointer location.
func unescapePointer(location string) jsontext.Pointer {
	pointer, _ := url.PathUnescape(location)
	return jsontext.Pointer(pointer)
}

// convertToUntyped converts value to the form that package jsonschema validates. Numbers remain exact.
func convertToUntyped(value jsonvalue.Value) any {
	switch value.Kind() {
	case jsonvalue.KindBoolean:
		return value.IsTrue()
	case jsonvalue.KindNumber:
		return json.Number(value.String())
	case jsonvalue.KindString:
		return value.Text()
	case jsonvalue.KindArray:
		items := make([]any, len(value.Items()))
		for i, item := range value.Items() {
			items[i] = convertToUntyped(item)
		}
		return items
	case jsonvalue.KindObject:
		members := make(map[string]any, len(value.Members()))
		for _, member := range value.Members() {
			members[member.Name] = convertToUntyped(member.Value)
		}
		return members
	case jsonvalue.KindAbsent, jsonvalue.KindNull:
	}
	return nil
}
