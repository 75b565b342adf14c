package server_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestBacktestCountsDecisionsThatReadTwoSignalsFromOneSource(t *testing.T) {
	secondSignalEdits := []string{
		`"signalsSchema": {`, `"signalsSchema": {"receiptChecked": "boolean",`,
		`"signalSources": {`, `"signalSources": {"receiptChecked": {"source": "receipts", "claim": "attached", "subject": "parameters.claimId"},`,
		`"value": 0 }`, `"value": 0 }, {"fact": "receiptChecked", "operator": "is_true"}`,
	}
	d := startWithSource(t, wire.Source{}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, receiptResponse) }, secondSignalEdits...)
	travelRequest := d.NewTravelRequest()
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewApproval(travelRequest, d.SubmitPending(travelRequest))))
	d.RequireStatus("200 approved", d.RequestDecision(travelRequest))
	ashaClient, err := admin.Login(t.Context(), d.NewClientConfig(), d.ID, d.GetKey("asha"))
	require.NoError(t, err)

	for amountLimit, expected := range map[string][]string{
		"25000": {"0 of 2, 0 not applicable: []"},
		"2500":  {"2 of 2, 0 not applicable: [{INR 1 4800}]", "1 approve to reject: [{INR 1 4800}]", "1 pending to reject: [{INR 1 4800}]"},
	} {
		draft := testserver.LoadPolicy(t, "travel-reimbursement", append([]string{"25000", amountLimit}, secondSignalEdits...)...)
		result, err := ashaClient.RunBacktest(t.Context(), wire.BacktestQuery{Name: "travel-reimbursement", Policy: draft}, nil)
		require.NoError(t, err)
		assert.Equal(t, expected, formatBacktest(result), "limit %s", amountLimit)
	}
}
