package server_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

func TestAgentRateLimitIsEnforced(t *testing.T) {
	d := startDeployment(t, func(config *service.Config) { config.Clock = sync.OnceValue(time.Now) })
	agent := d.NewAgentDocument()
	agent.RequestsPerSecond = 3
	d.ProposeAndApprove(wire.KindAgent, testserver.EncodeJSON(t, agent))
	request := newClaim(t)
	assert.Equal(t, map[string]int{"428 approval_required": 3, "429 rate_limited": 5}, countResults(runConcurrently(8, func(int) testserver.Response { return d.RequestDecision(request) })))
	assert.Equal(t, "1", d.RequestDecision(request).Header.Get("Retry-After"))
}

func TestOpenRequestsAreBounded(t *testing.T) {
	d := startDeployment(t)
	newNumberedClaim := func(i int) *wire.Request { return newClaim(t, "C-1042", fmt.Sprint("C-", i)) }
	id := d.SubmitPending(newNumberedClaim(0))
	runConcurrently(37, func(callerIndex int) (lastResponse testserver.Response) {
		for i := 1 + callerIndex; i < statemachine.MaxOpenRequests; i += 37 {
			lastResponse = d.RequestDecision(newNumberedClaim(i))
		}
		return lastResponse
	})
	d.RequireStatus("429 too_many_pending", d.RequestDecision(newNumberedClaim(1000)))
	assert.Equal(t, id, d.SubmitPending(newNumberedClaim(0)))

	ashaClient, err := admin.Login(t.Context(), d.NewClientConfig(), d.ID, d.GetKey("asha"))
	require.NoError(t, err)
	inbox, err := ashaClient.ListPendingRequests(t.Context(), wire.InboxFilter{})
	require.NoError(t, err)
	assert.Len(t, inbox, statemachine.MaxOpenRequests)

	d.RequireStatus("200", d.SignAndSubmit("asha", testserver.NewDecline(newNumberedClaim(0), id, "")))
	d.SubmitPending(newNumberedClaim(1000))
	d.AdvanceClock(72 * time.Hour)
	d.SubmitPending(newNumberedClaim(1001))
}

func TestDenialQuotaLimitsDiskUsage(t *testing.T) {
	d := startDeployment(t, func(config *service.Config) { config.DenialQuota = 1 << 20 })
	d.AdvanceClock(d.Now().Truncate(wire.Day).Add(wire.Day + time.Hour).Sub(d.Now()))
	deniedRequest := newClaim(t, "INR", "USD", "Taxi", strings.Repeat("x", 600<<10))
	request := newClaim(t, "Taxi", strings.Repeat("x", 600<<10))
	d.RequireStatus("403 rule_rejected", d.RequestDecision(deniedRequest))
	d.Restart()
	d.RequireStatus("429 refusal_quota", d.RequestDecision(deniedRequest))
	d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request)))
	d.AdvanceClock(wire.Day)
	d.RequireStatus("403 rule_rejected", d.RequestDecision(deniedRequest))
}

type lowDiskStore struct {
	store.Store
	isLow atomic.Bool
}

func (s *lowDiskStore) GetFreeBytes() (uint64, error) {
	if s.isLow.Load() {
		return 1 << 20, nil
	}
	return s.Store.GetFreeBytes()
}

func TestOnlyGovernanceContinuesBelowTheFreeSpaceThreshold(t *testing.T) {
	testStore := new(lowDiskStore)
	d := startDeployment(t, func(config *service.Config) { testStore.Store, config.Store = config.Store, testStore })
	request := newClaim(t)
	envelope := d.PresignApproval("asha", request)
	testStore.isLow.Store(true)
	d.RequireStatus("503 disk_low", d.RequestDecision(request, envelope))
	d.RequireStatus("503 disk_low", d.SendRequest("GET /readyz", "", ""))
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindPerson, "meera"))
	// Only a document's size determines whether it is accepted, whatever its kind.
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "customer-refund"))
	d.ActivateExample(wire.KindPlaybook, "playbooks/support/1.0.0/playbook.json")
	largeCatalog := wire.Catalog{Server: "large", Tools: map[string]wire.Tool{}}
	for i := range 100 {
		largeCatalog.Tools[fmt.Sprint("tool", i)] = wire.Tool{Effect: wire.Read, Description: strings.Repeat("x", 1000)}
	}
	d.RequireStatus("503 disk_low", d.ProposeDocument("asha", wire.KindTool, testserver.EncodeJSON(t, largeCatalog)).Response)
	testStore.isLow.Store(false)
	d.RequireStatus("200 approved", d.RequestDecision(request, envelope))
}

func TestFreezeLimitIsPerPerson(t *testing.T) {
	d := startDeployment(t)
	assert.Equal(t, map[string]int{"200": 100, "409 change_refused": 1}, countResults(runConcurrently(101, func(int) testserver.Response { return d.SignAndSubmit("meera", newFreeze(wire.Scope{})) })))
	d.RequireStatus("200", d.SignAndSubmit("ravi", newFreeze(wire.Scope{})))
}
