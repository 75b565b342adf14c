package wire

import (
	"strconv"
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// Void is the document of a proposal to void a permit whose payment did not execute. It repeats the permit's
// summary, so that the maker and the checker sign the displayed values. Approving the proposal removes the
// permit's budget charges. A void is never listed among the active documents.
type Void struct {
	// Name is the index of the permit's entry, in decimal.
	Name       string        `json:"name"`
	DecisionID string        `json:"decisionId"`
	Agent      string        `json:"agent"`
	Action     string        `json:"action"`
	Resources  []ResourceRef `json:"subjects,omitempty"`
	Reason     string        `json:"reason"`
	// RefundReference is the reference of the refund or reversal. A permit whose result is done requires it.
	RefundReference string `json:"returned,omitzero"`
}

// GetEntryIndex returns the index of the permit's entry, or 0 if Name is not an index in canonical form.
func (v *Void) GetEntryIndex() int64 {
	index, err := strconv.ParseInt(v.Name, 10, 64)
	if err != nil || strconv.FormatInt(index, 10) != v.Name {
		return 0
	}
	return index
}

// Permit is the current state of a decision whose outcome was approve or allow. It has no request parameters.
type Permit struct {
	EntryIndex int64         `json:"entry"`
	DecisionID string        `json:"decisionId"`
	Time       time.Time     `json:"time"`
	Outcome    Outcome       `json:"outcome"`
	Agent      string        `json:"agent"`
	Action     string        `json:"action"`
	Resources  []ResourceRef `json:"subjects,omitempty"`
	// Charges lists what the permit added to budgets.
	Charges []PermitCharge `json:"charges,omitempty"`
	// Result is the latest reported result.
	Result Result `json:"result,omitzero"`
	// IsInFlight is true while the gateway is executing the permit's call.
	IsInFlight bool `json:"inFlight,omitzero"`
	// VoidEntryIndex is the index of the entry that voided the permit. It is reset to 0 if a later result done recharges the
	// permit.
	VoidEntryIndex int64 `json:"voidedAt,omitzero"`
	// RechargeEntryIndex is the index of the result entry that reported done after a void.
	RechargeEntryIndex int64 `json:"rechargedAt,omitzero"`
}

// PermitCharge is the amount that a permit added to one budget. A budget that counts requests has amount 1.
type PermitCharge struct {
	BudgetID string          `json:"budget"`
	Amount   jsonvalue.Value `json:"amount"`
}

// CheckVoidable returns a *Problem if p cannot be voided. refundReference is the value of Void.RefundReference.
func (p *Permit) CheckVoidable(refundReference string) error {
	switch {
	case p.VoidEntryIndex != 0:
		return Problemf(CodeChangeRejected, "the permit at entry %d was already voided at entry %d", p.EntryIndex, p.VoidEntryIndex)
	case p.IsInFlight:
		return Problemf(CodeChangeRejected, "the call of entry %d is still in flight; wait for its result", p.EntryIndex)
	case p.Result.Status == Unknown:
		return Problemf(CodeChangeRejected, "the result of entry %d is unknown, so the payment may have executed; its result must be reported as done or failed first", p.EntryIndex)
	case p.Result.Status == Done && refundReference == "":
		return Problemf(CodeChangeRejected, "entry %d was reported as done; if the payment was refunded, propose the void with the refund's reference (--returned)", p.EntryIndex)
	}
	return nil
}

// NewVoid returns the document that proposes to void the permit.
func (p *Permit) NewVoid(reason, refundReference string) Void {
	return Void{
		Name: strconv.FormatInt(p.EntryIndex, 10), DecisionID: p.DecisionID, Agent: p.Agent, Action: p.Action, Resources: p.Resources,
		Reason: reason, RefundReference: refundReference,
	}
}
