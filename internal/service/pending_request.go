package service

import (
	"context"
	"sync"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/wire"
)

// pollQueueTimeout replaces memory.QueueTimeout for a long poll, because many polls can wake at once.
const pollQueueTimeout = 20 * time.Second

// GetPendingRequest returns the pending request id, and resizes reservation for it. While the request is open,
// it waits up to timeout for a change, and retains no parsed request meanwhile.
func (b *Inbox) GetPendingRequest(ctx context.Context, caller authn.Caller, reservation *memory.Reservation, id wire.ID, timeout time.Duration) (*wire.PendingRequest, error) {
	if timeout == 0 {
		return b.readPendingRequest(ctx, caller, reservation, id, memory.QueueTimeout)
	}
	endWait, err := b.authenticator.StartWait(caller)
	if err != nil {
		return nil, err
	}
	defer endWait()
	changeChannel, stopWatching := b.sequencer.WatchRequest(id)
	defer stopWatching()
	deadline := time.Now().Add(timeout)
	pending, err := b.readPendingRequest(ctx, caller, reservation, id, pollQueueTimeout)
	wasDenied := err == nil && pending.Denial != nil
	for isServing := true; isServing && err == nil && pending.Status == wire.StatusOpen && time.Now().Before(deadline); {
		if pending.Denial != nil && !wasDenied {
			break
		}
		// pending is not used again before it is replaced, so the garbage collector can free it.
		timeUntilExpiry := pending.ExpiresAt.Sub(b.clock()) + time.Millisecond
		reservation.DiscardValue()
		select {
		case _, isServing = <-changeChannel:
		case <-time.After(min(time.Until(deadline), timeUntilExpiry)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		pending, err = b.readPendingRequest(ctx, caller, reservation, id, pollQueueTimeout)
	}
	return pending, err
}

// readPendingRequest reads a small request in one transaction. A large one is queued between two transactions.
func (b *Inbox) readPendingRequest(ctx context.Context, caller authn.Caller, reservation *memory.Reservation, id wire.ID, queueTimeout time.Duration) (*wire.PendingRequest, error) {
	var estimatedBytes int64
	pending, err := b.readInSlot(ctx, caller, queueTimeout, func(view *statemachine.View, log *ledger.Log) (*wire.PendingRequest, error) {
		entryIndex, err := authorizePendingRead(view, caller, id)
		if err != nil {
			return nil, err
		}
		estimatedBytes, err = b.entrySizes.estimateEntry(log, entryIndex)
		if err != nil || memory.IsQueued(estimatedBytes) {
			return nil, err
		}
		if err := reservation.StartWork(ctx, estimatedBytes, queueTimeout); err != nil {
			return nil, err
		}
		return b.buildPendingRequest(view, caller, id)
	})
	if err != nil || pending != nil {
		return pending, err
	}
	if err := reservation.StartWork(ctx, estimatedBytes, queueTimeout); err != nil {
		return nil, err
	}
	return b.readInSlot(ctx, caller, queueTimeout, func(view *statemachine.View, _ *ledger.Log) (*wire.PendingRequest, error) {
		if _, err := authorizePendingRead(view, caller, id); err != nil {
			return nil, err
		}
		return b.buildPendingRequest(view, caller, id)
	})
}

// readInSlot runs query, which evaluates a request, in one of the caller's evaluation slots if the caller is an agent.
func (b *Inbox) readInSlot(ctx context.Context, caller authn.Caller, queueTimeout time.Duration, query func(*statemachine.View, *ledger.Log) (*wire.PendingRequest, error)) (pending *wire.PendingRequest, err error) {
	agent, agentErr := caller.FindAgent(b.sequencer.GetSnapshot(), b.clock())
	if agentErr != nil {
		return b.sequencer.Read(ctx, query)
	}
	err = b.decisions.slots.runInSlot(ctx, agent.Name, queueTimeout, func() (err error) {
		pending, err = b.sequencer.Read(ctx, query)
		return err
	})
	return pending, err
}

// authorizePendingRead returns the entry index of the pending request id, if caller may read the request.
func authorizePendingRead(view *statemachine.View, caller authn.Caller, id wire.ID) (entryIndex int64, err error) {
	var agent *wire.Agent
	if caller.IsPerson() {
		_, err = caller.RequirePerson(view, requestReaderRoles...)
	} else {
		agent, err = caller.RequireAgent(view)
	}
	if err != nil {
		return 0, err
	}
	owner, err := view.GetPendingOwner(id)
	if err == nil && agent != nil && agent.Name != owner.Agent {
		return 0, statemachine.NewPendingNotFoundProblem(id)
	}
	return owner.EntryIndex, err
}

func (b *Inbox) buildPendingRequest(view *statemachine.View, caller authn.Caller, id wire.ID) (*wire.PendingRequest, error) {
	pending, err := view.GetPendingRequest(id)
	if err != nil {
		return nil, err
	}
	pending.URL = b.links.buildRequestURL(id)
	if caller.IsPerson() {
		return pending, b.addDuplicates(view, []*wire.PendingRequest{pending})
	}
	// Only people may read source values and budget usage.
	pending.SourcedSignals = nil
	pending.Budgets = nil
	return pending, nil
}

// EstimateEntry returns the memory for parsing the entry at entryIndex, or 0 if there is no such entry.
func (b *Inbox) EstimateEntry(ctx context.Context, entryIndex int64) (int64, error) {
	return b.sequencer.Read(ctx, func(view *statemachine.View, log *ledger.Log) (int64, error) {
		if entryIndex < 0 || entryIndex >= view.Index {
			return 0, nil
		}
		return b.entrySizes.estimateEntry(log, entryIndex)
	})
}

// maxCachedSizes is the number of estimates at which an entrySizeCache is cleared.
const maxCachedSizes = 16_384

// entrySizeCache stores the estimates of large entries, so that a read does not load such an entry before it is queued.
type entrySizeCache struct {
	mutex        sync.Mutex
	bytesByIndex map[int64]int64
}

func (c *entrySizeCache) estimateEntry(log *ledger.Log, entryIndex int64) (int64, error) {
	c.mutex.Lock()
	estimatedBytes, isCached := c.bytesByIndex[entryIndex]
	c.mutex.Unlock()
	if isCached {
		return estimatedBytes, nil
	}
	text, err := log.ReadEntry(entryIndex)
	if err != nil {
		return 0, err
	}
	estimatedBytes = memory.EstimateJSON(text)
	if memory.IsQueued(estimatedBytes) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if c.bytesByIndex == nil || len(c.bytesByIndex) == maxCachedSizes {
			c.bytesByIndex = map[int64]int64{}
		}
		c.bytesByIndex[entryIndex] = estimatedBytes
	}
	return estimatedBytes, nil
}
