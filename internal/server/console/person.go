package console

import (
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/wire"
)

// requireKeyAdditionChoice returns an error if draft adds a key to an existing person and the form field
// addKeyTo does not name that person. The pages set that field only through an unchecked checkbox.
func (rc *requestContext) requireKeyAdditionChoice(draft admin.Draft) error {
	addition, err := render.FindKeyAddition(draft)
	if err != nil || addition == nil {
		return err
	}
	if rc.getField("addKeyTo") == addition.Person {
		return nil
	}
	return wire.Problemf(wire.CodeChangeRejected, `nothing was signed: %s is already enrolled, and the new key would gain the roles %s. If the key belongs to that person, select "add a key to the existing person"; otherwise enroll the key's owner under another name`,
		addition.Person, addition.Roles)
}
