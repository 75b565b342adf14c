// Package calls tracks the gateway's tool calls, so that each permitted call is sent at most once and an
// identical call waits until the earlier one is complete. Its tables can prevent a decision from being
// requested, and never change one.
package calls

import (
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/membership"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

var (
	// callTable maps the hash of an agent and a request to the latest permitted Call.
	callTable = store.Table{Name: "calls", IsDetached: true}
	// dispatchTable maps a permit's index to its DispatchPermit, until the result is recorded.
	dispatchTable = store.Table{Name: "dispatches", IsAppended: true}
)

// dedupRetention is how long a call blocks identical calls if its result is unknown or was not delivered.
const dedupRetention = 14 * wire.Day

// Tracker stores the status of each permitted tool call. It is safe for concurrent use.
type Tracker struct {
	service *service.Service
	store   store.Store
	logger  *slog.Logger
}

// StartTracker returns a tracker whose tables are in s. It records as unknown the calls that stopped daemons
// left in flight, now and whenever this daemon is the leader.
func StartTracker(ctx context.Context, svc *service.Service, s store.Store, logger *slog.Logger) (*Tracker, error) {
	t := &Tracker{service: svc, store: s, logger: logger}
	svc.Members.StartTask(membership.HeartbeatInterval, func(ctx context.Context) error {
		if !svc.Members.IsLeader() {
			return nil
		}
		return t.completeInterruptedCalls(ctx)
	})
	return t, t.completeInterruptedCalls(ctx)
}

// Call is a permitted tool call. As an error, it is the incomplete call that blocks an identical one.
type Call struct {
	EntryIndex int64     `json:"entry"`
	Time       time.Time `json:"time"`
	// Status is empty while the call is in flight.
	Status wire.ResultStatus `json:"status,omitzero"`
	// Reply is the tool's response, until it is delivered or dedupRetention has passed.
	Reply []byte `json:"reply,omitzero"`
	// Completed is true once the agent has received the result. An identical call is then a new call.
	Completed bool `json:"over,omitzero"`
	// Generation counts the identical calls, including this one, that have consumed a pending request.
	Generation int `json:"round,omitzero"`
}

func (c *Call) Error() string {
	return fmt.Sprintf("an identical call was permitted at entry %d, and is not complete", c.EntryIndex)
}

// DispatchPermit authorizes sending one tool call to its upstream server, at most once. Its owner must call RecordResult.
type DispatchPermit struct {
	EntryIndex int64   `json:"entry"`
	Agent      string  `json:"agent"`
	ID         wire.ID `json:"id,omitzero"`
	// DaemonID identifies the daemon that sends the call.
	DaemonID wire.ID `json:"daemon,omitzero"`
	// CallKey is the call's key in callTable. A read that a guard allowed has none.
	CallKey []byte `json:"key,omitzero"`
	// Repeatable is true if an identical call need not wait for this one.
	Repeatable bool `json:"repeatable,omitzero"`

	// memo lets the writer record the result without reading the permit. It is nil for a stored DispatchPermit.
	memo *statemachine.Memo
}

func computeCallKey(agent string, request wire.Request) []byte {
	request.RequestID = ""
	request.Audience = ""
	hash := sha256.Sum256([]byte(agent + " " + string(request.Digest())))
	return hash[:]
}

// readCall returns the call with key, or a completed call of generation 0 if there is none.
func readCall(reader store.Reader, key []byte) (*Call, error) {
	encodedRecord, err := reader.Get(callTable, key)
	if err != nil || encodedRecord == nil {
		return &Call{Completed: true}, err
	}
	call := new(Call)
	return call, json.Unmarshal(encodedRecord, call)
}

func (c *Call) isBlocking(view *statemachine.View) bool {
	return !c.Completed && view.Now.Sub(view.State.GetRedatedTime(c.EntryIndex, c.Time)) < dedupRetention
}

// getNextRequestID returns the requestId that distinguishes the next call from identical ones whose approvals are consumed.
func (c *Call) getNextRequestID() string {
	if c.Generation == 0 {
		return ""
	}
	return fmt.Sprint("again-", c.Generation)
}

func buildWrite[T Call | DispatchPermit](table store.Table, key []byte, record *T) store.Write {
	encodedRecord, _ := json.Marshal(record) // encoding these types cannot fail
	return store.Write{Table: table, Key: key, Value: encodedRecord}
}

var errStaleCall = errors.New("an identical call completed after this call's record was read")

// StartCall decides a tool call. A permit is returned with a DispatchPermit that is committed in the same
// transaction, so a crash leaves the call unknown and never sends it twice. The error is a *Call if an
// identical call is incomplete. If isResumed is true, request is taken from a pending request, exactly as it was signed.
func (t *Tracker) StartCall(ctx context.Context, caller authn.Caller, request wire.Request, isResumed bool) (*wire.DecisionResponse, *DispatchPermit, error) {
	request.Audience = wire.GatewayAudience
	for {
		dispatch := DispatchPermit{ID: wire.NewID(), DaemonID: t.service.Members.DaemonID}
		previousCall, err := t.service.Sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*Call, error) {
			agent, err := caller.RequireAgent(view)
			if err != nil {
				return nil, err
			}
			dispatch.Agent = agent.Name
			dispatch.CallKey = computeCallKey(agent.Name, request)
			return readCall(view.Records, dispatch.CallKey)
		})
		if err != nil {
			return nil, nil, err
		}
		if !isResumed {
			request.RequestID = previousCall.getNextRequestID()
		}
		response, err := t.service.Decisions.DecideWith(caller, &request, func(txn *statemachine.Txn, prepared *statemachine.PreparedDecision) (*statemachine.WriteSet, error) {
			return applyCall(txn, prepared, &dispatch, request.RequestID, isResumed)
		})
		if err == nil && response.IsPermit() {
			return response, &dispatch, nil
		}
		if errors.Is(err, sequencer.ErrCommitFailed) && dispatch.EntryIndex != 0 {
			// The permit may have been committed nevertheless, and would block identical calls.
			t.abandonCall(&dispatch, Result{Status: wire.Failed, Detail: "the call was never sent", Delivered: true})
		}
		if !errors.Is(err, errStaleCall) {
			return response, nil, err
		}
	}
}

func applyCall(txn *statemachine.Txn, prepared *statemachine.PreparedDecision, dispatch *DispatchPermit, requestID string, isResumed bool) (*statemachine.WriteSet, error) {
	previousCall, err := readCall(txn.Records, dispatch.CallKey)
	if err != nil {
		return nil, err
	}
	isCurrentGeneration := requestID == previousCall.getNextRequestID()
	switch {
	case previousCall.isBlocking(txn.View):
		return nil, previousCall
	case !isResumed && !isCurrentGeneration:
		return nil, errStaleCall
	}
	writeSet, err := txn.ApplyDecision(prepared)
	if err != nil {
		return nil, err
	}
	decision := writeSet.Entry.Decision
	call := &Call{EntryIndex: txn.Index, Time: txn.Now, Generation: previousCall.Generation}
	isConsumed := decision.Response.Code == wire.CodeApprovalUsed || decision.Response.Code == wire.CodeVoided
	switch {
	case isConsumed && isCurrentGeneration:
		// A restore lost the call's record. The agent receives this denial once, and its next call is a new request.
		call.Completed = true
		call.Generation++
		writeSet.Writes = append(writeSet.Writes, buildWrite(callTable, dispatch.CallKey, call))
		return writeSet, nil
	case !decision.Response.IsPermit():
		return writeSet, nil
	case decision.OpenedAtIndex != 0 && isCurrentGeneration:
		call.Generation++
	}
	dispatch.EntryIndex = txn.Index
	dispatch.memo = prepared.NewPermitMemo(&writeSet.Entry)
	dispatch.Repeatable = decision.Effect == wire.Read
	call.Completed = dispatch.Repeatable
	if call.Completed && call.Generation == previousCall.Generation {
		dispatch.CallKey = nil
	} else {
		writeSet.Writes = append(writeSet.Writes, buildWrite(callTable, dispatch.CallKey, call))
	}
	writeSet.Writes = append(writeSet.Writes, buildWrite(dispatchTable, ledger.EncodeInt64(txn.Index), dispatch))
	return writeSet, nil
}

// FindBlockingCall returns the incomplete call of agent that is identical to request, or nil.
func (t *Tracker) FindBlockingCall(ctx context.Context, agent string, request wire.Request) (*Call, error) {
	return t.service.Sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*Call, error) {
		call, err := readCall(view.Records, computeCallKey(agent, request))
		if err != nil || !call.isBlocking(view) {
			return nil, err
		}
		return call, nil
	})
}

var errCallNotFound = wire.Problemf(wire.CodeNotFound, "the id matches no call that this agent made through the gateway")

// GetRequest returns the request of the decision at entryIndex, if agent made it through the gateway.
func (t *Tracker) GetRequest(ctx context.Context, agent string, entryIndex int64) (*wire.Request, error) {
	return t.service.Sequencer.Read(ctx, func(_ *statemachine.View, log *ledger.Log) (*wire.Request, error) {
		if entryIndex < 1 || entryIndex >= log.Head.Size {
			return nil, errCallNotFound
		}
		text, err := log.ReadEntry(entryIndex)
		if err != nil {
			return nil, err
		}
		entry, err := ledger.DecodeEntry(text)
		if err != nil {
			return nil, err
		}
		if entry.Decision == nil || entry.Decision.Agent != agent || entry.Decision.Request.Audience != wire.GatewayAudience {
			return nil, errCallNotFound
		}
		return entry.Decision.Request, nil
	})
}

// MarkDelivered records that agent has received the stored result of the call that was permitted at entryIndex.
func (t *Tracker) MarkDelivered(ctx context.Context, agent string, request wire.Request, entryIndex int64) error {
	key := computeCallKey(agent, request)
	return t.store.Update(ctx, func(writer store.Writer) error {
		call, err := readCall(writer, key)
		if err != nil || call.EntryIndex != entryIndex || call.Completed {
			return err
		}
		return store.ApplyWrites(writer, []store.Write{call.buildCompletionWrite(key)})
	})
}

// GetAgentState returns the name of the calling agent, and the current configuration snapshot.
func (t *Tracker) GetAgentState(ctx context.Context, caller authn.Caller) (agentName string, state *statemachine.State, err error) {
	err = t.service.Sequencer.Query(ctx, func(view *statemachine.View, _ *ledger.Log) error {
		agent, err := caller.RequireAgent(view)
		if err != nil {
			return err
		}
		agentName = agent.Name
		state = view.State
		return nil
	})
	return agentName, state, err
}
