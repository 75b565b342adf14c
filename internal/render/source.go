package render

import (
	"maps"
	"slices"

	"github.com/parmana/parmana/validator"
)

var sourceColumns = []validator.Column{
	{Title: "Claims", FormatCell: func(d *validator.LoadedDocument) string { return FormatList(slices.Sorted(maps.Keys(d.Source.Claims))) }},
	{Title: "Signed", FormatCell: formatSourceSigning},
	{Title: "URL", FormatCell: func(d *validator.LoadedDocument) string { return d.Source.URL }},
}

func formatSourceSigning(document *validator.LoadedDocument) string {
	if document.Source.PublicKey == nil {
		return "no"
	}
	return "yes"
}

func analyzeSourceChange(change *Change, input *changeInput) error {
	if input.oldDocument.Source != nil {
		change.Cautions = []string{"Requests that depend on this source's signals may leave the inbox until their agents send them again."}
	}
	return nil
}
