package validator

import (
	"encoding/json/jsontext"
	"fmt"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
)

// Diagnostic codes. Package jsonvalue defines the codes for malformed JSON.
const (
	CodeMissingField       jsonvalue.Code = "missing_field"
	CodeRepeated           jsonvalue.Code = "repeated"
	CodeDirectoryMismatch  jsonvalue.Code = "folder_mismatch"
	CodeSignalUndeclared   jsonvalue.Code = "fact_undeclared"
	CodeSignalUncovered    jsonvalue.Code = "fact_uncovered"
	CodeSignalCoveredTwice jsonvalue.Code = "fact_covered_twice"
	CodeApproveNeedsPerson jsonvalue.Code = "approve_needs_person"
	CodeOperatorType       jsonvalue.Code = "operator_type"
	CodeValueType          jsonvalue.Code = "value_type"
	CodeKeyInvalid         jsonvalue.Code = "key_invalid"
	CodeFieldIgnored       jsonvalue.Code = "field_ignored"
	CodeUnknownRule        jsonvalue.Code = "unknown_rule"
	CodeCycle              jsonvalue.Code = "cycle"
	CodeExpectationUnmet   jsonvalue.Code = "expectation_unmet"
	CodeRoleLookalike      jsonvalue.Code = "role_lookalike"
)

// maxErrorsWithSuggestions bounds the time spent on spelling suggestions for a file with many errors.
const maxErrorsWithSuggestions = 200

// Report contains the diagnostics for one file. Errors make the file invalid, and Notes are warnings that do not.
type Report struct {
	Errors []jsonvalue.Diagnostic `json:"faults"`
	Notes  []jsonvalue.Diagnostic `json:"notes"`
}

// AddError appends an error about the value at pointer.
func (r *Report) AddError(code jsonvalue.Code, pointer jsontext.Pointer, format string, args ...any) {
	r.Errors = append(r.Errors, jsonvalue.Diagnostic{Code: code, Pointer: string(pointer), Message: fmt.Sprintf(format, args...)})
}

// AddNote appends a warning about the value at pointer.
func (r *Report) AddNote(code jsonvalue.Code, pointer jsontext.Pointer, format string, args ...any) {
	r.Notes = append(r.Notes, jsonvalue.Diagnostic{Code: code, Pointer: string(pointer), Message: fmt.Sprintf(format, args...)})
}

// suggestSpelling returns a suggestion of the element of choices that is closest to name, or fallback.
func (r *Report) suggestSpelling(name string, choices []string, fallback string) string {
	if len(r.Errors) > maxErrorsWithSuggestions {
		return fallback
	}
	return hint.SuggestName(name, choices, fallback)
}

// checkDistinct reports each duplicate string in items, which are the elements of the array at pointer.
func (r *Report) checkDistinct(pointer jsontext.Pointer, items []jsonvalue.Value) {
	isDuplicate := map[string]bool{}
	for i, item := range items {
		text := item.Text()
		if text != "" && isDuplicate[text] {
			r.AddError(CodeRepeated, appendIndex(pointer, i), "%s is listed twice; remove the duplicate", hint.QuoteText(text))
		}
		isDuplicate[text] = true
	}
}

// appendIndex returns the pointer to element index of the array at arrayPointer.
func appendIndex(arrayPointer jsontext.Pointer, index int) jsontext.Pointer {
	return jsontext.Pointer(fmt.Sprintf("%s/%d", arrayPointer, index))
}

func listMemberNames(object jsonvalue.Value) []string {
	names := make([]string, len(object.Members()))
	for i, member := range object.Members() {
		names[i] = member.Name
	}
	return names
}
