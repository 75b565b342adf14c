package service

import (
	"context"
	"sync"

	"github.com/parmana/parmana/wire"
)

// requestLocks locks the pending requests that people are signing. A preparation becomes stale when its request gains
// a signature or new source responses, so other signers and the agent's repeats wait for the lock. The locks
// affect only the order of entries. The zero value is ready to use.
type requestLocks struct {
	mutex sync.Mutex
	// releaseChannels maps each locked request to a channel that is closed when it is unlocked.
	releaseChannels map[wire.ID]chan struct{}
}

// lockRequests waits until none of ids is locked, and then locks all of them.
func (l *requestLocks) lockRequests(ctx context.Context, ids []wire.ID) (unlock func(), err error) {
	releaseChannel := make(chan struct{})
	for blockingChannel := l.tryLock(ids, releaseChannel); blockingChannel != nil; blockingChannel = l.tryLock(ids, releaseChannel) {
		select {
		case <-blockingChannel:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		for _, id := range ids {
			delete(l.releaseChannels, id)
		}
		close(releaseChannel)
	}, nil
}

// tryLock locks ids with releaseChannel and returns nil, or returns the channel of a conflicting lock.
func (l *requestLocks) tryLock(ids []wire.ID, releaseChannel chan struct{}) <-chan struct{} {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, id := range ids {
		if blockingChannel := l.releaseChannels[id]; blockingChannel != nil {
			return blockingChannel
		}
	}
	if l.releaseChannels == nil {
		l.releaseChannels = map[wire.ID]chan struct{}{}
	}
	for _, id := range ids {
		l.releaseChannels[id] = releaseChannel
	}
	return nil
}

// checkUnlocked returns a *requestLockedError if the request id is locked.
func (l *requestLocks) checkUnlocked(id wire.ID) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if releaseChannel := l.releaseChannels[id]; releaseChannel != nil {
		return &requestLockedError{releaseChannel: releaseChannel}
	}
	return nil
}

// requestLockedError rejects a repeat of a locked request. releaseChannel is closed when the request is unlocked.
type requestLockedError struct{ releaseChannel <-chan struct{} }

func (*requestLockedError) Error() string { return "a person is signing the pending request" }
