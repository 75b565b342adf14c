package admin_test

import (
	"fmt"
	"time"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/wire"
)

// The client extracts the values to sign from the request itself, using the paths in the signal's specification.
func Example_approvalValues() {
	request, err := wire.ParseRequest([]byte(`{"action": "expense:reimburse", "parameters": {"claimId": "C-1042", "amount": 4800}}`))
	if err != nil {
		panic(err)
	}
	// A daemon returns this view for a pending request or a preview.
	view := &wire.ApprovalView{
		Request: *request,
		Specs: []wire.ApprovalSpec{{
			Signal:     "financeApproved",
			ResourceID: "parameters.claimId",
			Value:      "parameters.amount",
			ValidFor:   wire.Duration(time.Hour),
		}},
	}
	subject, err := admin.ExtractSubject(view, "financeApproved")
	if err != nil {
		panic(err)
	}
	fmt.Println(subject.ResourceID, subject.Value, subject.ValidityPeriod)
	// Output: C-1042 4800 1h0m0s
}
