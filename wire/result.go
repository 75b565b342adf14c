package wire

import (
	"slices"
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// ResultStatus is the execution status of a permitted action.
type ResultStatus string

// The statuses of a result. Only Unknown can be followed by another status.
const (
	Done    ResultStatus = "done"
	Failed  ResultStatus = "failed"
	Unknown ResultStatus = "unknown"
)

// Result is an executor's report on the execution of a permitted action.
type Result struct {
	Status ResultStatus `json:"status"`
	// Reference is the executing system's identifier for the operation, such as a payment id.
	Reference string `json:"reference,omitzero"`
	Detail    string `json:"detail,omitzero"`
}

const maxDetailBytes = 2000

// Check returns a *Problem if Status is not a known value, or if Reference or Detail is too long.
func (r Result) Check() error {
	switch {
	case !slices.Contains([]ResultStatus{Done, Failed, Unknown}, r.Status):
		return Problemf(jsonvalue.CodeInvalidField, `"status" must be done, failed or unknown`)
	case len(r.Reference) > MaxLabelBytes || len(r.Detail) > maxDetailBytes:
		return Problemf(jsonvalue.CodeLimitExceeded, `"reference" may be at most %d bytes, and "detail" at most %d bytes`, MaxLabelBytes, maxDetailBytes)
	}
	return nil
}

// GatewayAudience is the audience of the MCP gateway's requests. The gateway executes only permits with this
// audience, and only the gateway may report their results.
const GatewayAudience = "parmana:mcp"

// TokenLifetime is the validity period of an execution token.
const TokenLifetime = 5 * time.Minute

// TokenPayload contains the private claims of an execution token.
type TokenPayload struct {
	Entry      int64           `json:"entry"`
	DecidedAt  time.Time       `json:"decidedAt"`
	Outcome    Outcome         `json:"outcome"`
	Action     string          `json:"action"`
	Target     string          `json:"target,omitzero"`
	Parameters jsonvalue.Value `json:"parameters"`
	// Request is the request digest that the approvers signed.
	Request jsonvalue.Digest `json:"request"`
}
