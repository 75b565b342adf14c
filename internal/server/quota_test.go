package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// startWithAllowQuota starts a deployment at 01:00 UTC in which a guard allows the action files.read.
func startWithAllowQuota(t *testing.T, quotaBytes int64) *testserver.Deployment {
	d := startDeployment(t, func(config *service.Config) { config.AllowQuota = quotaBytes })
	d.AdvanceClock(d.Now().Truncate(wire.Day).Add(wire.Day + time.Hour).Sub(d.Now()))
	d.ProposeAndApprove(wire.KindTool, testserver.EncodeJSON(t, wire.Catalog{Server: "files", Tools: map[string]wire.Tool{"read": {Effect: wire.Read}}}))
	d.ActivateGuard("ALL", `"effect": "allow"`)
	return d
}

func TestP7AllowQuotaLimitsDiskUsage(t *testing.T) {
	d := startWithAllowQuota(t, 1<<20)
	padding := strings.Repeat("x", 600<<10)
	allowedCall := d.NewToolCall("files.read", fmt.Sprintf(`{"path": %q}`, padding))
	d.RequireStatus("200 allowed", d.RequestDecision(allowedCall))
	d.Restart()
	entryCount := d.CountEntries()
	response := d.RequireStatus("429 allow_quota", d.RequestDecision(allowedCall))
	assert.Contains(t, response.GetString("detail"), "daily quota of 1 MiB for calls that a guard allows")
	assert.Equal(t, entryCount, d.CountEntries())

	signedRequest := newClaim(t, "Taxi", padding)
	d.RequireStatus("200 approved", d.RequestDecision(signedRequest, d.PresignApproval("asha", signedRequest)))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(newClaim(t, "INR", "USD", "Taxi", padding)))
	d.AdvanceClock(wire.Day)
	d.RequireStatus("200 allowed", d.RequestDecision(allowedCall))
}

func TestP7AllowQuotaCountsResults(t *testing.T) {
	const quotaBytes = 16 << 10
	d := startWithAllowQuota(t, quotaBytes)
	allowedCall := d.NewToolCall("files.read", `{}`)
	var permitIndexes []int64
	for range 16 {
		permitIndexes = append(permitIndexes, d.RequireStatus("200 allowed", d.RequestDecision(allowedCall)).GetEntryIndex())
	}
	reportLargeResult := func(permitIndex int64) testserver.Response {
		result := testserver.EncodeJSON(t, wire.Result{Status: wire.Done, Detail: strings.Repeat("x", 2000)})
		return d.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", permitIndex), "Bearer "+d.Token, result.String())
	}
	acceptedCount := 0
	for acceptedCount < len(permitIndexes) && reportLargeResult(permitIndexes[acceptedCount]).FormatStatus() == "200" {
		acceptedCount++
	}
	assert.Greater(t, acceptedCount*2000, quotaBytes, "results may exceed the quota")
	require.Less(t, acceptedCount, len(permitIndexes), "results may not exceed twice the quota")
	d.RequireStatus("429 allow_quota", reportLargeResult(permitIndexes[acceptedCount]))
	d.RequireStatus("429 allow_quota", d.RequestDecision(allowedCall))

	signedRequest := newClaim(t)
	permit := d.RequireStatus("200 approved", d.RequestDecision(signedRequest, d.PresignApproval("asha", signedRequest)))
	d.RequireStatus("200", reportLargeResult(permit.GetEntryIndex()))
}
