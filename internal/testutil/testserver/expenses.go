package testserver

import (
	"bufio"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// ActivateExpensePolicy activates version of the expense policy. signalFields are JSON members to add to its approval
// signal, and budgetFields are the JSON members of a budget to add. Either may be empty. See LoadPolicy for edits.
func (d *Deployment) ActivateExpensePolicy(version, signalFields, budgetFields string, edits ...string) {
	d.t.Helper()
	edits = append(edits, `"policyVersion": "1.0.0"`, `"policyVersion": "`+version+`"`)
	if signalFields != "" {
		edits = append(edits, `"resourceId"`, signalFields+`, "resourceId"`)
	}
	if budgetFields != "" {
		edits = append(edits, `"rules"`, `"budgets": [{`+budgetFields+`}], "rules"`)
	}
	d.ProposeAndApprove(wire.KindPolicy, LoadPolicy(d.t, "expense-reimbursement", edits...))
}

// StartReceiptService runs the example receipt service on directory, and returns the document that registers it.
func (d *Deployment) StartReceiptService(directory string) jsonvalue.Value {
	d.t.Helper()
	programPath := filepath.Join(d.t.TempDir(), "receipts")
	output, err := exec.CommandContext(d.t.Context(), "go", "build", "-C", GetModuleRoot(), "-o", programPath, "./examples/receipts").CombinedOutput()
	require.NoError(d.t, err, string(output))
	service := exec.CommandContext(d.t.Context(), programPath, "-folder", directory, "-listen", "127.0.0.1:0")
	stdout, err := service.StdoutPipe()
	require.NoError(d.t, err)
	require.NoError(d.t, service.Start())
	d.t.Cleanup(func() { _ = service.Wait() })
	line, _ := bufio.NewReader(stdout).ReadBytes('\n')
	document, err := jsonvalue.Parse(line)
	require.NoError(d.t, err)
	return document
}

// NewTravelRequest returns a claim for the travel policy, which reads the receipt signal from a source.
func (d *Deployment) NewTravelRequest(edits ...string) *wire.Request {
	d.t.Helper()
	return NewExpenseRequest(d.t, append(edits, "expense:", "travel:", `"receiptAttached": true`, "")...)
}
