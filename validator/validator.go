// Package validator validates and compiles documents, and contains the registry of document kinds (see Kind).
// The CLI and the daemon both use it, so a file that is valid locally is also valid in a proposal.
//
// A document is checked against its JSON Schema and then semantically. One pass reports every error,
// each with a position, a stable code and advice on how to fix it.
package validator

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// LoadedDocument is a compiled document.
type LoadedDocument struct {
	Kind   wire.DocumentKind
	Name   string
	Value  jsonvalue.Value
	Digest jsonvalue.Digest
	// Rules is the semantics under which the document was compiled.
	Rules *semantics.Rules
	// Spec is the compiled form for a kind that has no typed field below. Read it with GetSpec.
	Spec any

	// At most one of these fields is set, according to Kind. A new kind uses Spec instead.
	Person   *wire.Person
	Agent    *wire.Agent
	Policy   *engine.Policy
	Freeze   *wire.Freeze
	Webhook  *wire.Webhook
	Source   *wire.Source
	Catalog  *wire.Catalog
	Guard    *engine.Guard
	Playbook *playbook.Playbook
	Void     *wire.Void

	version string
}

// GetVersion returns the value of the kind's VersionField, or "" for an unversioned kind.
func (d *LoadedDocument) GetVersion() string { return d.version }

// LoadDocument parses, validates and compiles the file content data. The document is nil if the report has errors.
// path appears in diagnostics. If it ends in NAME/VERSION/KIND.json, a versioned document must match NAME and VERSION.
func LoadDocument(kind wire.DocumentKind, path string, data []byte) (*LoadedDocument, Report) {
	var report Report
	var document *LoadedDocument
	value := report.parseJSON(data)
	if len(report.Errors) == 0 {
		report.checkDirectories(kind, path, value)
		document = report.checkDocument(kind, value)
	}
	report.setPositions(path, data)
	return document, report
}

// CheckDocument is LoadDocument for a value that is already parsed. Its diagnostics have pointers but no line numbers.
func CheckDocument(kind wire.DocumentKind, value jsonvalue.Value) (*LoadedDocument, Report) {
	var report Report
	document := report.checkDocument(kind, value)
	return document, report
}

// ReloadDocument compiles a value that passed CheckDocument earlier, without validating it again.
func ReloadDocument(kind wire.DocumentKind, value jsonvalue.Value) (*LoadedDocument, error) {
	return ReloadWithRules(semantics.Current, kind, value)
}

// ReloadWithRules is ReloadDocument under the semantics that rules defines. Replay uses it instead of CheckDocument, so
// that a stricter validator cannot invalidate a recorded document.
func ReloadWithRules(rules *semantics.Rules, kind wire.DocumentKind, value jsonvalue.Value) (*LoadedDocument, error) {
	if value.Kind() != jsonvalue.KindObject {
		return nil, fmt.Errorf("a %s document must be a JSON object", kind)
	}
	descriptor := FindKind(kind)
	if descriptor == nil {
		return nil, newUnknownKindError(kind)
	}
	canonicalJSON := value.AppendCanonical(nil)
	document := &LoadedDocument{
		Kind:   kind,
		Name:   value.Get(descriptor.NameField).Text(),
		Value:  value,
		Digest: jsonvalue.ComputeDigest(canonicalJSON),
		Rules:  rules,
	}
	if descriptor.VersionField != "" {
		document.version = value.Get(descriptor.VersionField).Text()
	}
	if descriptor.CompileDocument != nil {
		if err := descriptor.CompileDocument(document, canonicalJSON); err != nil {
			return nil, err
		}
	}
	return document, nil
}

func newUnknownKindError(kind wire.DocumentKind) error {
	return fmt.Errorf("%s is not a kind of document", hint.QuoteText(string(kind)))
}

// compileError is an error from Kind.CompileDocument that has its own diagnostic code and position.
type compileError struct {
	code    jsonvalue.Code
	pointer jsontext.Pointer
	cause   error
}

func (e *compileError) Error() string { return e.cause.Error() }

func (e *compileError) Unwrap() error { return e.cause }

const documentTooLargeMessage = "a document may be at most 4 MiB; split it into several documents"

func (r *Report) parseJSON(data []byte) (value jsonvalue.Value) {
	if len(data) > wire.MaxDocumentBytes {
		r.AddError(wire.CodeTooLarge, "", documentTooLargeMessage)
		return value
	}
	text, err := jsonvalue.DecodeBOM(data)
	if err == nil {
		value, err = jsonvalue.Parse(text)
	}
	if err != nil {
		r.Errors = append(r.Errors, *jsonvalue.ToDiagnostic(err))
	}
	return value
}

// checkDocument validates and compiles value. It returns nil if r then contains any error.
func (r *Report) checkDocument(kind wire.DocumentKind, value jsonvalue.Value) *LoadedDocument {
	descriptor := FindKind(kind)
	if descriptor == nil {
		r.AddError(jsonvalue.CodeInvalidField, "", "%v", newUnknownKindError(kind))
		return nil
	}
	if len(value.AppendCanonical(nil)) > wire.MaxDocumentBytes {
		r.AddError(wire.CodeTooLarge, "", documentTooLargeMessage)
		return nil
	}
	if descriptor.CheckLimits != nil {
		errorCount := len(r.Errors)
		descriptor.CheckLimits(r, value)
		if len(r.Errors) > errorCount {
			return nil
		}
	}
	r.checkSchema(string(kind), descriptor.Schema, value)
	if descriptor.CheckDocument != nil {
		descriptor.CheckDocument(r, value)
	}
	if len(r.Errors) > 0 {
		return nil
	}
	document, err := ReloadDocument(kind, value)
	if compileErr, ok := errors.AsType[*compileError](err); ok {
		r.AddError(compileErr.code, compileErr.pointer, "%v", compileErr)
	} else if err != nil {
		r.AddError(jsonvalue.CodeInvalidField, "", "%v", err)
	}
	return document
}

var versionDirectoryPattern = regexp.MustCompile(`^v?\d+\.\d+`)

// checkDirectories checks that a versioned document whose path ends in NAME/VERSION/KIND.json has that name and version.
func (r *Report) checkDirectories(kind wire.DocumentKind, path string, document jsonvalue.Value) {
	descriptor := FindKind(kind)
	if descriptor == nil || descriptor.VersionField == "" {
		return
	}
	directory := filepath.Dir(path)
	if absoluteDirectory, err := filepath.Abs(directory); err == nil {
		directory = absoluteDirectory
	}
	if filepath.Base(path) != string(kind)+".json" || !versionDirectoryPattern.MatchString(filepath.Base(directory)) {
		return
	}
	expectedValues := map[string]string{
		descriptor.VersionField: filepath.Base(directory),
		descriptor.NameField:    filepath.Base(filepath.Dir(directory)),
	}
	for field, expected := range expectedValues {
		if actual := document.Get(field).Text(); actual != "" && actual != expected {
			r.AddError(CodeDirectoryMismatch, jsontext.Pointer("/"+field), "%s is %s but its directory is %s; change one to match the other", field, hint.QuoteText(actual), hint.QuoteText(expected))
		}
	}
}
