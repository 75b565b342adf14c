// Package membership tracks the daemons that share a store, through heartbeats, and elects a leader for
// the tasks that need only one daemon. No decision depends on it.
package membership

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// memberTable maps the id of each running daemon to its memberRecord.
var memberTable = store.Table{Name: "daemons"}

type memberRecord struct {
	HeartbeatCount int      `json:"beat"`
	Warnings       []string `json:"warnings,omitempty"`
}

const (
	// HeartbeatInterval is how often a daemon writes its record.
	HeartbeatInterval = time.Second
	// maxMissedHeartbeats is the number of local heartbeats for which another daemon's record may be unchanged before that
	// daemon is evicted. Counting needs no clock synchronization, and evicts no daemon during a store outage.
	maxMissedHeartbeats = 10
	leaveTimeout        = 2 * time.Second
)

// Config contains a Group's dependencies.
type Config struct {
	Store store.Store
	// IsShared is true if other daemons may use Store. Otherwise the daemon is the leader and writes no heartbeats.
	IsShared bool
	// ListWarnings returns this daemon's warnings, which its heartbeats publish.
	ListWarnings func() []string
	LogError     func(message string, err error)
}

// Group is one daemon's view of the daemons on its store. It is safe for concurrent use.
type Group struct {
	// DaemonID identifies this run of this daemon.
	DaemonID wire.ID

	config          Config
	latestHeartbeat atomic.Pointer[heartbeat]
	stopSignal      <-chan struct{}
	stopTasks       func()
	runningTasks    sync.WaitGroup
}

// heartbeat is the result of the latest committed heartbeat.
type heartbeat struct {
	time     time.Time
	count    int
	isLeader bool
	peers    map[wire.ID]peer
}

type peer struct {
	memberRecord
	missedCount int
}

// Join registers the daemon and starts its heartbeats. The caller must call Leave.
func Join(ctx context.Context, config Config) (*Group, error) {
	stopSignal := make(chan struct{})
	g := &Group{DaemonID: wire.NewID(), config: config, stopSignal: stopSignal, stopTasks: sync.OnceFunc(func() { close(stopSignal) })}
	g.latestHeartbeat.Store(new(heartbeat))
	if config.IsShared {
		if err := g.writeHeartbeat(ctx); err != nil {
			return nil, err
		}
	}
	g.StartTask(HeartbeatInterval, g.writeHeartbeat)
	return g, nil
}

// StartTask calls task once in every interval until Leave. It does nothing unless the store is shared.
func (g *Group) StartTask(interval time.Duration, task func(context.Context) error) {
	if !g.config.IsShared {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	g.runningTasks.Go(func() {
		<-g.stopSignal
		cancel()
	})
	g.runningTasks.Go(func() {
		ticks := time.Tick(interval)
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if err := task(ctx); err != nil && ctx.Err() == nil {
				g.config.LogError("the store is unavailable", err)
			}
		}
	})
}

// Leave stops the tasks and removes the daemon's record.
func (g *Group) Leave() {
	g.stopTasks()
	g.runningTasks.Wait()
	if !g.config.IsShared {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	// If the delete fails, the other daemons evict this one.
	_ = g.config.Store.Update(ctx, func(writer store.Writer) error { return writer.Delete(memberTable, g.DaemonID[:]) })
}

func (g *Group) writeHeartbeat(ctx context.Context) error {
	previousHeartbeat := g.latestHeartbeat.Load()
	nextHeartbeat := &heartbeat{count: previousHeartbeat.count + 1, isLeader: true, peers: map[wire.ID]peer{}}
	record, err := json.Marshal(memberRecord{HeartbeatCount: nextHeartbeat.count, Warnings: g.config.ListWarnings()})
	if err != nil {
		return err
	}
	writes := []store.Write{{Table: memberTable, Key: g.DaemonID[:], Value: record}}
	err = g.config.Store.Update(ctx, func(writer store.Writer) error {
		err := writer.Scan(memberTable, nil, nil, func(key, encodedRecord []byte) error {
			var currentPeer peer
			if err := json.Unmarshal(encodedRecord, &currentPeer.memberRecord); err != nil {
				return err
			}
			id := wire.ID(key)
			if previousPeer, isKnown := previousHeartbeat.peers[id]; isKnown && previousPeer.HeartbeatCount == currentPeer.HeartbeatCount {
				currentPeer.missedCount = previousPeer.missedCount + 1
			}
			if currentPeer.missedCount >= maxMissedHeartbeats {
				writes = append(writes, store.Write{Table: memberTable, Key: id[:]})
			} else if id != g.DaemonID {
				nextHeartbeat.peers[id] = currentPeer
				nextHeartbeat.isLeader = nextHeartbeat.isLeader && bytes.Compare(g.DaemonID[:], id[:]) < 0
			}
			return nil
		})
		return cmp.Or(err, store.ApplyWrites(writer, writes))
	})
	if err == nil {
		nextHeartbeat.time = time.Now()
		g.latestHeartbeat.Store(nextHeartbeat)
	}
	return err
}

// CheckHeartbeat returns a problem if heartbeats have stopped committing, as on a store that is readable but not writable.
func (g *Group) CheckHeartbeat() error {
	if g.config.IsShared && time.Since(g.latestHeartbeat.Load().time) > maxMissedHeartbeats*HeartbeatInterval*2/3 {
		return wire.Problemf(wire.CodeUnavailable, "the database has accepted no write from this daemon for several seconds")
	}
	return nil
}

// IsLeader reports whether this daemon is the oldest one that runs. Two daemons may both be the leader briefly, so
// leader tasks must be idempotent.
func (g *Group) IsLeader() bool {
	return !g.config.IsShared || g.latestHeartbeat.Load().isLeader && g.CheckHeartbeat() == nil
}

// IsRegistered reports whether the daemon daemonID has a record in the store that reader reads.
func IsRegistered(reader store.Reader, daemonID wire.ID) (bool, error) {
	record, err := reader.Get(memberTable, daemonID[:])
	return record != nil, err
}

// ListWarnings returns the sorted warnings of every daemon, because a webhook or a tool server may fail at only one.
func (g *Group) ListWarnings() []string {
	warnings := g.config.ListWarnings()
	for _, currentPeer := range g.latestHeartbeat.Load().peers {
		warnings = append(warnings, currentPeer.Warnings...)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
