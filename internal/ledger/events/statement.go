package events

import (
	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ParseStatement parses envelope's statement without verifying its signature. It returns the zero Statement if the
// text is malformed.
func ParseStatement(envelope wire.Envelope) (statement approvals.Statement) {
	if jsonvalue.Decode([]byte(envelope.Statement), &statement) != nil {
		return approvals.Statement{}
	}
	return statement
}
