// Package engine evaluates policies and guards. It is pure: it performs no I/O, reads no clock and verifies no
// signatures. The caller passes the set of approval signals that are signed.
//
// Rules are evaluated in order, and the first match decides. A rule reads signals, which the JSON field "fact" names.
// An absent or null signal value is unknown, and conditions follow three-valued logic. An unknown approve rule does not
// match, and an unknown reject rule denies the request, so omitting a signal never produces a permit.
//
// Text is compared exactly to permit, and also in folded form to deny. Operator.CompilePredicates exposes both
// results for one test, and package structured has the parsers of path_within, url_within and command_in.
//
// Compile assumes that its input has passed validation. Use package validator to load a policy file.
package engine

import (
	"time"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Limits and defaults of a policy.
const (
	MaxRules           = 10_000
	MaxApprovalSignals = 8
	MaxPatternBytes    = 1000
	MaxSignedBytes     = 4096 // maximum length of an approval's resourceId, and of its value
	DefaultValidFor    = 72 * time.Hour
	MaxValidFor        = 14 * wire.Day
)

// PolicySpec is the JSON form of a policy.
type PolicySpec struct {
	PolicyID             string                    `json:"policyId"`
	PolicyVersion        string                    `json:"policyVersion"`
	SchemaVersion        string                    `json:"schemaVersion"`
	Description          string                    `json:"description,omitzero"`
	Actions              []string                  `json:"actions,omitempty"`
	SignalsSchema        map[string]Type           `json:"signalsSchema"`
	BoundSignals         map[string]string         `json:"boundSignals,omitempty"`
	ApprovalSignals      map[string]ApprovalSignal `json:"approvalSignals,omitempty"`
	SignalSources        map[string]SignalSource   `json:"signalSources,omitempty"`
	UnboundSignalReasons map[string]string         `json:"unboundSignalReasons,omitempty"`
	Rules                []Rule                    `json:"rules"`
	Budgets              []Budget                  `json:"budgets,omitempty"`
}

// Type is the declared type of a signal: boolean, number, string or array.
type Type string

// Kind returns the JSON kind of the values of type t, or jsonvalue.KindAbsent if t is not a valid type.
func (t Type) Kind() jsonvalue.Kind {
	for kind := jsonvalue.KindBoolean; kind <= jsonvalue.KindArray; kind++ {
		if kind.String() == string(t) {
			return kind
		}
	}
	return jsonvalue.KindAbsent
}

// ApprovalSignal declares the request fields that a signature for a signal covers, and the eligible signers.
type ApprovalSignal struct {
	ResourceID string        `json:"resourceId"`
	Value      string        `json:"value,omitzero"`
	Currency   string        `json:"currency,omitzero"`
	ValidFor   wire.Duration `json:"validFor,omitzero"`

	Role           wire.Role `json:"role,omitzero"`
	Quorum         int       `json:"quorum,omitzero"`
	NotBy          string    `json:"notBy,omitzero"`
	Link           string    `json:"link,omitzero"`
	Passkey        bool      `json:"passkey,omitzero"`
	OpenParameters bool      `json:"openParameters,omitzero"`
}

// Rule is a condition and the outcome that applies if the condition is true.
type Rule struct {
	ID        string    `json:"id"`
	Condition Condition `json:"condition"`
	Outcome   Outcome   `json:"outcome"`
}

// Outcome is a rule's decision, approve or reject, with its reason.
type Outcome struct {
	Action wire.Outcome `json:"action"`
	Reason string       `json:"reason"`
}

// Condition is a test of one signal, or All, Any or Always.
type Condition struct {
	Fact     string          `json:"fact,omitzero"`
	Operator Operator        `json:"operator,omitzero"`
	Value    jsonvalue.Value `json:"value,omitzero"`
	All      []Condition     `json:"all,omitempty"`
	Any      []Condition     `json:"any,omitempty"`
	Always   bool            `json:"always,omitzero"`
}
