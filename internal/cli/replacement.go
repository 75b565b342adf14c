package cli

import (
	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/jsonvalue"
)

// ReadReplacementRequest reads the request to replace a lost log key from the file at path.
func ReadReplacementRequest(path string) (*approvals.ReplacementRequest, error) {
	text, err := files.ReadText(path)
	if err != nil {
		return nil, err
	}
	request, err := approvals.ParseReplacementRequest([]byte(text))
	if err != nil {
		diagnostic := jsonvalue.ToDiagnostic(err)
		diagnostic.File = path
		return nil, diagnostic
	}
	return request, nil
}
