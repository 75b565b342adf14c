package server_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/wire"
)

func TestGuardDenialNamesTheValueThatCannotBeEvaluated(t *testing.T) {
	d := startWithTextTool(t, "files", "write_file")
	d.ProposeAndApprove(wire.KindGuard, d.ParseJSON(`{"code": "NO_ETC", "reason": "System files are read-only.", "effect": "deny",
		"conditions": [{"fact": "parameters.path", "operator": "path_within", "value": ["/etc"]}]}`))

	matchedResponse := d.RequireStatus("403 guard_denied", decideText(d, "files.write_file", "path", "/etc/hosts"))
	assert.Equal(t, "System files are read-only.", matchedResponse.Body.Get("reason").Text())

	indeterminateResponse := d.RequireStatus("403 guard_denied", decideText(d, "files.write_file", "path", "README.md"))
	assert.Contains(t, indeterminateResponse.Body.Get("reason").Text(), "parameters.path is not an absolute path")
}
