package sequencer

import (
	"sync"

	"github.com/parmana/parmana/wire"
)

// watches contains the channels of the callers that wait for a pending request to change.
type watches struct {
	mutex    sync.Mutex
	channels map[wire.ID]map[chan struct{}]bool
	isClosed bool
}

// WatchRequest returns a channel that receives when the pending request id may have changed, and that
// CloseWatches closes. The caller must call stop.
func (s *Sequencer) WatchRequest(id wire.ID) (changeNotifications <-chan struct{}, stop func()) {
	w := &s.watches
	channel := make(chan struct{}, 1)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.isClosed {
		close(channel)
		return channel, func() {}
	}
	if w.channels == nil {
		w.channels = map[wire.ID]map[chan struct{}]bool{}
	}
	if w.channels[id] == nil {
		w.channels[id] = map[chan struct{}]bool{}
	}
	w.channels[id][channel] = true
	return channel, func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		delete(w.channels[id], channel)
		if len(w.channels[id]) == 0 {
			delete(w.channels, id)
		}
	}
}

// CloseWatches closes the channel of every current and future watch, so that a shutdown need not wait for long polls.
func (s *Sequencer) CloseWatches() {
	w := &s.watches
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, channels := range w.channels {
		for channel := range channels {
			close(channel)
		}
	}
	w.channels = nil
	w.isClosed = true
}

func (w *watches) notifyRequests(ids []wire.ID) {
	if len(ids) == 0 {
		return
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, id := range ids {
		signalChannels(w.channels[id])
	}
}

func (w *watches) notifyAllRequests() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, channels := range w.channels {
		signalChannels(channels)
	}
}

func signalChannels(channels map[chan struct{}]bool) {
	for channel := range channels {
		select {
		case channel <- struct{}{}:
		default:
		}
	}
}
