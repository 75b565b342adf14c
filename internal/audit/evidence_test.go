package audit_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/render/report"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (h *testLedger) gatherEvidence(export []byte, sampleIndexes ...int64) *wire.Evidence {
	log, err := h.openExport(export)
	require.NoError(h.t, err)
	evidence, err := audit.GatherEvidence(log, sampleIndexes)
	require.NoError(h.t, err)
	return evidence
}

func TestEvidenceVerifiesAndOmitsOtherRequests(t *testing.T) {
	h := newTestLedger(t)
	for index := range h.permitIndex + 1 {
		verified, err := audit.VerifyEvidence(t.Context(), h.gatherEvidence(h.export, index), h.ID)
		require.NoError(t, err, "entry %d", index)
		assert.Equal(t, index, verified.DescribeEntry(index).Entry)
	}
	text := testserver.EncodeJSON(t, h.gatherEvidence(h.export, h.permitIndex)).String()
	assert.Contains(t, text, "C-1042")
	for _, unrelatedText := range []string{`C-1\"`, `C-2\"`, "high-value-payment"} {
		assert.NotContains(t, text, unrelatedText)
	}
}

func TestEvidenceThatIsTamperedWithOrForgedFails(t *testing.T) {
	h := newTestLedger(t)
	tamperedEvidence := []*wire.Evidence{h.gatherEvidence(h.forgeExport(func(entries []*ledger.Entry) []*ledger.Entry {
		entries[h.denialIndex].Decision.Response = entries[h.presignedPermitIndex].Decision.Response
		return entries
	}), h.denialIndex), h.gatherEvidence(h.forgeExport(func(entries []*ledger.Entry) []*ledger.Entry {
		entries[h.denialIndex].Decision.Action = "another"
		return entries
	}), h.denialIndex)}
	for _, edit := range []func(*wire.Evidence){
		func(e *wire.Evidence) { e.Entries[1].Text += " " },
		func(e *wire.Evidence) { e.Entries[1].Proof[0][0] ^= 1 },
		func(e *wire.Evidence) { e.Entries = append(e.Entries[:2], e.Entries[3:]...) },
		func(e *wire.Evidence) { e.Entries = e.Entries[:len(e.Entries)-1] },
		func(e *wire.Evidence) { e.Trees[0].Root[0] ^= 1 },
		func(e *wire.Evidence) { e.Trees[0].Proof[0][0] ^= 1 },
		func(e *wire.Evidence) { e.Entries = nil },
		func(e *wire.Evidence) { e.Entries = e.Entries[1:] },
		func(e *wire.Evidence) { e.Entries = append(e.Entries, e.Entries[1]) },
		func(e *wire.Evidence) { e.Trees = nil },
		func(e *wire.Evidence) { e.Checkpoint = strings.Replace(e.Checkpoint, "\n1", "\n2", 1) },
	} {
		tamperedEvidence = append(tamperedEvidence, h.gatherEvidence(h.export, h.permitIndex))
		edit(tamperedEvidence[len(tamperedEvidence)-1])
	}
	for i, evidence := range tamperedEvidence {
		_, err := audit.VerifyEvidence(t.Context(), evidence, h.ID)
		assert.ErrorAs(t, err, new(*audit.Failure), "case %d", i)
	}
}

func TestSearchFiltersEvents(t *testing.T) {
	h := newTestLedger(t)
	h.AdvanceClock(time.Hour)
	paymentIndex := h.RequestDecision(testserver.NewPaymentRequest(t)).GetEntryIndex()
	h.AdvanceClock(-time.Hour)
	boundaryTimestamp := time.Now().Add(time.Minute).UTC().Format(time.RFC3339)
	for query, expected := range map[string][]int64{
		"outcome=approve":                             {h.presignedPermitIndex, h.permitIndex},
		"signer=meera":                                {h.presignedPermitIndex},
		"resource=c-2":                                {h.presignedPermitIndex, h.duplicateIndex},
		"type=step-up&after=2":                        {4, 6},
		"type=governance&after=6":                     {h.revocationIndex},
		"type=approval&agent=expense*":                {h.approvalIndex},
		"since=" + boundaryTimestamp:                  {paymentIndex},
		"action=payment:*":                            {paymentIndex},
		"action=payment:*&until=" + boundaryTimestamp: nil,
	} {
		h.AdvanceClock(time.Hour)
		var actualIndexes []int64
		for _, event := range h.RequireStatus("200", h.SendGet("/v1/events?"+query)).Body.Get("items").Items() {
			actualIndexes = append(actualIndexes, testserver.Response{Body: event}.GetEntryIndex())
		}
		assert.Equal(t, expected, actualIndexes, query)
		h.AdvanceClock(-time.Hour)
	}
}

func TestCSVCellsEscapeFormulas(t *testing.T) {
	for text, expected := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "\t=1": `'\t=1`, "＝1": "'＝1",
		"000401": "'000401", "a;=1+1": "a;'=1+1", "C-1042": "C-1042",
	} {
		row := report.FormatCSVRow(&wire.Event{Reason: text, Subjects: []wire.ResourceRef{{ResourceID: text, Value: jsonvalue.String(text)}}})
		assert.Equal(t, []string{expected, expected}, []string{row[7], row[14]})
		assert.True(t, strings.HasPrefix(row[8], `'"`), row[8])
	}
}

func TestEvidenceIncludesChangesWhileRequestIsPending(t *testing.T) {
	h := newTestLedger(t)
	paymentRequest := testserver.NewPaymentRequest(t)
	h.RequireStatus("428 approval_required", h.RequestDecision(paymentRequest, h.PresignApproval("meera", paymentRequest)))
	h.RequireStatus("200", h.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Person: "meera"}}))
	freezeResponse := h.SignAndSubmit("ravi", approvals.Statement{Type: approvals.TypeFreeze, Scope: wire.Scope{Action: "expense:*"}})
	h.ApproveProposal(h.ProposeRetirement("asha", wire.KindFreeze, freezeResponse.Body.Get("entry").String()))
	h.ApproveProposal(h.ProposeRetirement("asha", wire.KindPolicy, "high-value-payment"))
	h.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "high-value-payment", "high-value-payment", "payments"))
	statement := testserver.NewApproval(paymentRequest, h.SubmitPending(paymentRequest))
	h.RequireStatus("200", h.SignAndSubmit("asha", statement))
	statement.Signal = "treasuryApproved"
	h.RequireStatus("200", h.SignAndSubmit("ravi", statement))
	lastIndex := h.RequireStatus("200 approved", h.RequestDecision(paymentRequest)).GetEntryIndex()
	export, err := os.ReadFile(h.ExportLedger())
	require.NoError(t, err)
	for index := h.permitIndex; index <= lastIndex; index++ {
		_, err := audit.VerifyEvidence(t.Context(), h.gatherEvidence(export, index-1, index), h.ID)
		require.NoError(t, err, "entry %d", index)
	}
}

func TestEvidenceWithUnenrolledSignerFails(t *testing.T) {
	h := newTestLedger(t)
	for _, index := range []int64{3, 4, h.approvalIndex} {
		forgedExport := h.forgeExport(func(entries []*ledger.Entry) []*ledger.Entry {
			entries[index].Statement.Envelope = h.SignStatement("unenrolled", events.ParseStatement(entries[index].Statement.Envelope))
			return entries
		})
		_, err := audit.VerifyEvidence(t.Context(), h.gatherEvidence(forgedExport, index), h.ID)
		assert.ErrorContains(t, err, "not enrolled")
	}
}
