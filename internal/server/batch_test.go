package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestBatchItemsAreBoundAndConsumedIndependently(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	var claims []*wire.Request
	var items []approvals.BatchItem
	for i := range 5 {
		claims = append(claims, testserver.NewExpenseRequest(t, "C-1042", fmt.Sprint("C-", i)))
		approval := testserver.NewApproval(claims[i], d.SubmitPending(claims[i]))
		approval.ExpiresAt = d.Now().Add(time.Hour)
		items = append(items, approval.ToBatchItem())
	}
	newBatch := func(items ...approvals.BatchItem) approvals.Statement {
		return approvals.Statement{Type: approvals.TypeBatch, Items: items}
	}
	items[1].Value = jsonvalue.NewInteger(1).Value()
	items[2].RequestDigest = items[0].RequestDigest
	items[3].ExpiresAt = d.Now().Add(365 * wire.Day)
	d.RequireStatus("403 approval_mismatch", d.SignAndSubmit("ravi", newBatch(items[1], items[2])))
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("kiran", []wire.Role{wire.Maker}, "kiran")))
	d.RequireStatus("403 not_entitled", d.SignAndSubmit("kiran", newBatch(items[0])))

	envelope := d.SignStatement("ravi", newBatch(items...))
	d.RequireStatus("403 approval_invalid", d.RequestDecision(claims[0], envelope))
	receipt := d.RequireStatus("200", d.SubmitStatement(wire.Submission{Envelope: envelope}))
	var results []string
	for _, item := range receipt.Body.Get("items").Items() {
		results = append(results, item.Get("status").Text()+item.Get("refusal").Get("code").Text())
	}
	assert.Equal(t, []string{"signed", "approval_mismatch", "approval_mismatch", "approval_invalid", "signed"}, results)
	assert.Equal(t, receipt.GetEntryIndex(), d.RequireStatus("200", d.SubmitStatement(wire.Submission{Envelope: envelope})).GetEntryIndex())

	// An item stays valid after the batch statement's 5-minute lifetime, until the item's own ExpiresAt.
	d.AdvanceClock(30 * time.Minute)
	d.RequireStatus("200 approved", d.RequestDecision(claims[0]))
	d.RequireStatus("409 approval_used", d.RequestDecision(claims[0]))
	d.AdvanceClock(31 * time.Minute)
	for _, claim := range claims[1:] {
		d.RequireStatus("428 approval_required", d.RequestDecision(claim))
	}
}
