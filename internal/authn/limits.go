package authn

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// maxWaitsPerClient prevents long polls from filling their client's share of the memory budget.
const maxWaitsPerClient = 2 * statemachine.MaxOpenRequests

// rateLimits has a token bucket for each agent, with a burst of one second's requests, and counts long polls.
type rateLimits struct {
	mutex           sync.Mutex
	limitersByAgent map[string]*rate.Limiter
	waitCounts      map[memory.Client]int
}

func newRateLimits() *rateLimits {
	return &rateLimits{limitersByAgent: map[string]*rate.Limiter{}, waitCounts: map[memory.Client]int{}}
}

func (r *rateLimits) startWait(client memory.Client) (endWait func(), err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.waitCounts[client] >= maxWaitsPerClient {
		return nil, wire.Problemf(wire.CodeRateLimited, "the caller already has 2,000 waiting calls; use one wait for each pending request")
	}
	r.waitCounts[client]++
	return func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.waitCounts[client]--
	}, nil
}

// countRequest counts one request of agent at the time now, or returns rate_limited.
func (r *rateLimits) countRequest(agent *wire.Agent, now time.Time) error {
	requestsPerSecond := cmp.Or(agent.RequestsPerSecond, wire.DefaultRate)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	limiter := r.limitersByAgent[agent.Name]
	if limiter == nil || limiter.Burst() != requestsPerSecond {
		limiter = rate.NewLimiter(rate.Limit(requestsPerSecond), requestsPerSecond)
		r.limitersByAgent[agent.Name] = limiter
	}
	if !limiter.AllowN(now, 1) {
		return wire.Problemf(wire.CodeRateLimited, "the agent %s is limited to %d requests a second; send fewer requests, or propose a higher rate", agent.Name, requestsPerSecond)
	}
	return nil
}
