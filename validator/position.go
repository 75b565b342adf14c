package validator

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"slices"

	"github.com/parmana/parmana/jsonvalue"
)

// LocateDiagnostics sets the file of each diagnostic to path. If it has no line, LocateDiagnostics also sets the line
// and column at which its pointer occurs in the file content data.
func LocateDiagnostics(path string, data []byte, diagnostics ...*jsonvalue.Diagnostic) {
	text, _ := jsonvalue.DecodeBOM(data)
	unresolvedDiagnostics := map[jsontext.Pointer][]*jsonvalue.Diagnostic{}
	for _, diagnostic := range diagnostics {
		diagnostic.File = path
		if diagnostic.Line == 0 {
			pointer := jsontext.Pointer(diagnostic.Pointer)
			unresolvedDiagnostics[pointer] = append(unresolvedDiagnostics[pointer], diagnostic)
		}
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	position := jsonvalue.Position{Line: 1, Column: 1}
	positionOffset := 0
	for len(unresolvedDiagnostics) > 0 {
		tokenOffset := len(text) - len(bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n,:"))
		if _, err := decoder.ReadToken(); err != nil {
			break
		}
		// The first token with an object member's pointer is the member's name, which is the position to report.
		pointer := decoder.StackPointer()
		if unresolvedDiagnostics[pointer] == nil {
			continue
		}
		position = position.Advance(text[positionOffset:tokenOffset])
		positionOffset = tokenOffset
		for _, diagnostic := range unresolvedDiagnostics[pointer] {
			diagnostic.Line = position.Line
			diagnostic.Column = position.Column
		}
		delete(unresolvedDiagnostics, pointer)
	}
}

// setPositions calls LocateDiagnostics for every diagnostic in r, and sorts the errors and the notes by position.
func (r *Report) setPositions(path string, data []byte) {
	for _, diagnostics := range [][]jsonvalue.Diagnostic{r.Errors, r.Notes} {
		references := make([]*jsonvalue.Diagnostic, len(diagnostics))
		for i := range diagnostics {
			references[i] = &diagnostics[i]
		}
		LocateDiagnostics(path, data, references...)
		slices.SortStableFunc(diagnostics, func(a, b jsonvalue.Diagnostic) int {
			return cmp.Or(a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
		})
	}
}
