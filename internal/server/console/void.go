package console

import (
	"strconv"

	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// getPermit returns the permit whose entry index is entryText.
func (rc *requestContext) getPermit(entryText string) (*wire.Permit, error) {
	index, err := strconv.ParseInt(entryText, 10, 64)
	if err != nil {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "%s is not an entry index; enter the index of the permit, such as 1042", hint.QuoteText(entryText))
	}
	return rc.service.Results.GetPermit(rc.r.Context(), rc.caller, index)
}

// buildVoid returns the void document that the form describes.
func (rc *requestContext) buildVoid() (jsonvalue.Value, error) {
	permit, err := rc.getPermit(rc.getField("name"))
	if err != nil {
		return jsonvalue.Value{}, err
	}
	if err := permit.CheckVoidable(rc.getField("returned")); err != nil {
		return jsonvalue.Value{}, err
	}
	return jsonvalue.Encode(permit.NewVoid(rc.getField("reason"), rc.getField("returned")))
}

// formatVoidedPermit returns the current state of the permit that change voids, or nil if change is not a void.
func (rc *requestContext) formatVoidedPermit(change wire.Change) ([][]string, error) {
	if change.Kind != wire.KindVoid {
		return nil, nil
	}
	permit, err := rc.getPermit(change.Name)
	if err != nil {
		return nil, err
	}
	return render.FormatPermit(permit), nil
}
