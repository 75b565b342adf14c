// Package wire defines the types of the HTTP API and of configuration documents. Package jsonvalue encodes and
// decodes them.
package wire

import "github.com/parmana/parmana/jsonvalue"

// Limits on input.
const (
	MaxRequestBytes  = 1 << 20
	MaxDocumentBytes = 4 << 20
	MaxApprovals     = 16
	// MaxLabelBytes is the maximum length of an action, a request id, an audience and a session id.
	MaxLabelBytes = 256
)

// Value is the type of a request's parameters and signals. With this alias, agents and executors need not import
// jsonvalue.
type Value = jsonvalue.Value
