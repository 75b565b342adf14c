package audit

import (
	"cmp"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// EntryDetail is one entry, with the signatures and the policy approval on which it depends.
type EntryDetail struct {
	wire.Event
	Request        *wire.Request   `json:"request,omitzero"`
	OpenedAtIndex  int64           `json:"asked,omitzero"`
	PolicyApproval *PolicyApproval `json:"policyApproval,omitzero"`
	// Condition is the condition of the deciding rule.
	Condition  jsonvalue.Value     `json:"condition,omitzero"`
	Signatures []RecordedSignature `json:"signatures"`
	// LatestResult is the latest result of a permit.
	LatestResult *wire.Event `json:"reported,omitzero"`
	// LatestVoid is the latest step-up that voided a permit.
	LatestVoid *wire.Event `json:"voided,omitzero"`
	// IsReasonVerified is false if the daemon generated the reason, because replay does not compare generated text.
	IsReasonVerified bool `json:"-"`
}

// PolicyApproval identifies the people and the entries that activated a policy.
type PolicyApproval struct {
	Maker           string    `json:"maker"`
	ProposedAtIndex int64     `json:"proposed"`
	Checker         string    `json:"checker"`
	ApprovedAtIndex int64     `json:"approved"`
	Since           time.Time `json:"since"`
}

// RecordedSignature is a verified statement and the index of the entry that contains it.
type RecordedSignature struct {
	EntryIndex int64 `json:"entry"`
	*approvals.Signed
}

// DescribeEntry returns the details of the sampled entry at index.
func (v *VerifiedEvidence) DescribeEntry(index int64) *EntryDetail {
	entry := v.Entries[index]
	detail := &EntryDetail{Event: events.DescribeEntry(entry), IsReasonVerified: true}
	if entry.Decision == nil {
		for _, relatedEntry := range v.ListEntries() {
			// A step-up's details include the proposal that it closes.
			if relatedEntry.Index == index || relatedEntry.Index < index && !detail.Proposal.IsZero() && events.DescribeEntry(relatedEntry).Proposal == detail.Proposal {
				v.addSignatures(detail, relatedEntry.Index, func(*approvals.Signed) bool { return true })
			}
		}
		return detail
	}
	detail.IsReasonVerified = IsReasonCompared(v.states[len(v.states)-1].GetRulesByIndex(index), &entry.Decision.Response)
	detail.Request = entry.Decision.Request
	detail.OpenedAtIndex = entry.Decision.OpenedAtIndex
	for _, signature := range entry.Decision.SignedBy {
		v.addSignatures(detail, cmp.Or(signature.EntryIndex, index), func(s *approvals.Signed) bool {
			return signature.Signature == wire.Signature{Signer: s.Signer, Signal: s.Signal, Nonce: s.Nonce}
		})
	}
	proposals := map[wire.ID]wire.Event{}
	for _, precedingEntry := range v.ListEntries() {
		event := events.DescribeEntry(precedingEntry)
		if event.Decision == index && event.Type == wire.EventResult {
			detail.LatestResult = &event
		}
		if event.Decision == index && event.Type == string(approvals.TypeStepUp) {
			detail.LatestVoid = &event
		}
		if event.Entry > index || event.Change.Kind != wire.KindPolicy || event.Change.Name != detail.Policy.ID {
			continue
		}
		proposal, isStepUp := proposals[event.Proposal]
		proposals[event.Proposal] = event
		if !isStepUp {
			continue
		}
		detail.PolicyApproval = &PolicyApproval{Maker: proposal.Signers[0], ProposedAtIndex: proposal.Entry, Checker: event.Signers[0], ApprovedAtIndex: event.Entry, Since: event.Time}
		for _, rule := range v.Entries[proposal.Entry].Statement.Document.Get("rules").Items() {
			if rule.Get("id").Text() == detail.Rule {
				detail.Condition = rule.Get("condition")
			}
		}
	}
	return detail
}

func (v *VerifiedEvidence) addSignatures(detail *EntryDetail, index int64, shouldInclude func(*approvals.Signed) bool) {
	if entry := v.Entries[index]; entry != nil {
		for _, envelope := range ListEnvelopes(entry) {
			signedStatement, err := v.verifyEnvelope(envelope)
			if err != nil {
				continue
			}
			// A decision depends on one item of a batch. The details of the batch entry include the whole batch.
			signedApprovals := []*approvals.Signed{signedStatement}
			if detail.Type == wire.EventDecision {
				signedApprovals = signedStatement.SplitBatch()
			}
			for _, approval := range signedApprovals {
				if shouldInclude(approval) {
					detail.Signatures = append(detail.Signatures, RecordedSignature{EntryIndex: index, Signed: approval})
				}
			}
		}
	}
}
