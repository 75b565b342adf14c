package server_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestShippedPoliciesRequireTheRoleThatTheirTextNames(t *testing.T) {
	for _, c := range []struct {
		policyID, requestFile, signal, resourceKey string
		role                                       wire.Role
	}{
		{"production-deploy", "deploy-request.json", "releaseApproved", "commit", "release-owner"},
		{"customer-refund", "refund-request.json", "supportLeadApproved", "orderId", "support-lead"},
	} {
		t.Run(c.policyID, func(t *testing.T) {
			d := startDeployment(t)
			d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, c.policyID))
			d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("kiran", []wire.Role{wire.Approver, "cfo"}, "kiran")))
			d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson("noor", []wire.Role{wire.Approver, c.role}, "noor")))
			data, err := os.ReadFile(filepath.Join(testserver.GetModuleRoot(), "examples", c.requestFile))
			require.NoError(t, err)
			request, err := wire.ParseRequest(data)
			require.NoError(t, err)

			statement := testserver.NewApproval(request, d.SubmitPending(request))
			statement.Signal = c.signal
			statement.ResourceID = request.Parameters.Get(c.resourceKey).Text()
			d.RequireStatus("403 approval_invalid", d.SignAndSubmit("kiran", statement))
			d.RequireStatus("428 approval_required", d.RequestDecision(request))
			d.RequireStatus("200", d.SignAndSubmit("noor", statement))
			d.RequireStatus("200 approved", d.RequestDecision(request))
		})
	}
}
