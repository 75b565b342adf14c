package service

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/parmana/parmana/wire"
)

// evaluationSlots limits how many of one agent's requests are evaluated at a time. A small request can take a second
// of CPU time, so an agent could otherwise put hundreds of runnable goroutines ahead of a freeze.
type evaluationSlots struct {
	// semaphoresByAgent maps the name of an enrolled agent to a chan struct{}.
	semaphoresByAgent sync.Map
}

// runInSlot calls evaluate once agent has a free slot, and returns its error. It returns rate_limited if no slot is
// free within timeout.
func (s *evaluationSlots) runInSlot(ctx context.Context, agent string, timeout time.Duration, evaluate func() error) error {
	storedSemaphore, isFound := s.semaphoresByAgent.Load(agent)
	if !isFound {
		// With GOMAXPROCS two above the number of cores, this leaves the other callers one processor.
		storedSemaphore, _ = s.semaphoresByAgent.LoadOrStore(agent, make(chan struct{}, max(1, runtime.GOMAXPROCS(0)-1)))
	}
	semaphore := storedSemaphore.(chan struct{})
	select {
	case semaphore <- struct{}{}:
	default:
		select {
		case semaphore <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(timeout):
			return wire.Problemf(wire.CodeRateLimited, "the agent %s has too many requests waiting for evaluation; retry later, and send fewer at a time", agent)
		}
	}
	defer func() { <-semaphore }()
	return evaluate()
}
