package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/outbound/source"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/token/issuer"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Decisions decides agents' requests.
type Decisions struct {
	sequencer *sequencer.Sequencer
	locks     *requestLocks
	leases    signingLeases
	slots     evaluationSlots
	issuer    *issuer.Issuer
	sources   *source.Fetcher
	links     Links
	metrics   Metrics
	clock     func() time.Time
}

// maxQuickRequestBytes is the size of the largest request whose preparation a batch waits for.
const maxQuickRequestBytes = 4 << 10

// requestBuffers pools the buffers for a request's JSON, which is needed until the writer has copied it into an entry.
var requestBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Decide returns the decision on request, after its entry is durable.
func (d *Decisions) Decide(caller authn.Caller, request *wire.Request) (*wire.DecisionResponse, error) {
	if request.Audience == wire.GatewayAudience {
		return nil, wire.Problemf(jsonvalue.CodeInvalidField, "the audience %s is reserved for the MCP gateway; call the tool at /mcp", wire.GatewayAudience)
	}
	return d.DecideWith(caller, request, (*statemachine.Txn).ApplyDecision)
}

// ApplyDecisionFunc applies a prepared decision in the writer, and may add writes of its own.
type ApplyDecisionFunc func(*statemachine.Txn, *statemachine.PreparedDecision) (*statemachine.WriteSet, error)

// DecideWith is Decide for any audience, with apply in place of Txn.ApplyDecision.
func (d *Decisions) DecideWith(caller authn.Caller, request *wire.Request, apply ApplyDecisionFunc) (*wire.DecisionResponse, error) {
	startTime := time.Now()
	response, err := d.decideRequest(caller, request, apply)
	if err != nil {
		d.metrics.ObserveRejection(err)
		return nil, err
	}
	d.metrics.ObserveDecision(response, time.Since(startTime))
	return response, nil
}

func (d *Decisions) decideRequest(caller authn.Caller, request *wire.Request, apply ApplyDecisionFunc) (*wire.DecisionResponse, error) {
	buffer := requestBuffers.Get().(*[]byte)
	defer requestBuffers.Put(buffer)
	*buffer = request.AppendJSON((*buffer)[:0])
	operation := &decisionOperation{Decisions: d, caller: caller, request: request, requestJSON: *buffer, apply: apply}
	writeSet, err := sequencer.RetryWhileStale(operation.attemptDecision)
	if err != nil {
		return nil, err
	}
	response := &writeSet.Entry.Decision.Response
	if response.Pending != nil {
		response.Pending.URL = d.links.buildRequestURL(response.Pending.ID)
	}
	if cause := operation.prepared.ExplainGuardDenial(response); cause != "" {
		response.Reason += " " + cause
	}
	return response, d.addToken(&writeSet.Entry)
}

// decisionOperation is the state of one request across its attempts.
type decisionOperation struct {
	*Decisions
	caller      authn.Caller
	request     *wire.Request
	requestJSON []byte
	apply       ApplyDecisionFunc

	// state is the snapshot of the latest attempt.
	state    *statemachine.State
	verified *statemachine.VerifiedRequest
	// fetchedRequests lists the source requests whose responses verified contains.
	fetchedRequests []statemachine.SourceRequest
	prepared        *statemachine.PreparedDecision
	memo            statemachine.Memo
}

// attemptDecision prepares and submits the request. Only a retry has a dry run.
func (o *decisionOperation) attemptDecision(isRetry bool) (*statemachine.WriteSet, error) {
	state := o.sequencer.GetSnapshot()
	agent, err := o.caller.FindAgent(state, o.clock())
	if err != nil {
		return nil, err
	}
	if state != o.state {
		o.state = state
		o.prepared = nil
		if err := o.fetchSources(agent.Name); err != nil {
			return nil, err
		}
	}
	isQuick := !isRetry && len(o.requestJSON) <= maxQuickRequestBytes
	prepareJob := func() (*sequencer.Job, error) {
		if o.verified == nil {
			o.verified = statemachine.VerifyRequest(o.request)
		}
		err := o.slots.runInSlot(context.Background(), agent.Name, sequencer.MaxQueueWait, func() error {
			if o.prepared == nil {
				o.prepared = o.state.Prepare(agent.Name, o.verified)
			}
			if isQuick {
				o.prepared.PrepareForStoredSignatures()
			} else if isRetry {
				o.fillMemo()
			}
			return nil
		})
		return o.newJob(agent.Name), err
	}
	if isQuick {
		return o.awaitUnlock(o.sequencer.PrepareAndSubmit(prepareJob))
	}
	job, err := prepareJob()
	if err != nil {
		return nil, err
	}
	return o.awaitUnlock(o.sequencer.Submit(job))
}

// fillMemo ignores a rejection. The writer reports it, because o.apply may reject the request for another reason first.
func (o *decisionOperation) fillMemo() {
	_ = o.sequencer.DryRun(context.Background(), func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		txn.UseMemo(&o.memo)
		return txn.ApplyDecision(o.prepared)
	})
}

func (o *decisionOperation) newJob(agent string) *sequencer.Job {
	return &sequencer.Job{IsSheddable: true, Agent: agent, SizeBytes: len(o.requestJSON), Decision: o.prepared, Apply: o.applyDecision}
}

func (o *decisionOperation) applyDecision(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
	if _, err := o.caller.RequireAgent(txn.View); err != nil {
		return nil, err
	}
	txn.UseMemo(&o.memo)
	writeSet, err := o.apply(txn, o.prepared)
	if err != nil {
		return nil, err
	}
	decision := writeSet.Entry.Decision
	decision.RequestJSON = o.requestJSON
	// This repeat would replace the source responses with which a person's signature is being prepared.
	if len(decision.Sources) > 0 && len(writeSet.PendingIDs) > 0 && !decision.Response.IsPermit() {
		id := writeSet.PendingIDs[0]
		if err := cmp.Or(o.locks.checkUnlocked(id), o.leases.checkNotLeased(txn.View, id)); err != nil {
			return nil, err
		}
	}
	return writeSet, nil
}

// awaitUnlock returns its arguments, except that it waits for the release of a *requestLockedError, and then
// reports a stale preparation.
func (o *decisionOperation) awaitUnlock(writeSet *statemachine.WriteSet, err error) (*statemachine.WriteSet, error) {
	if lockedErr, isLocked := errors.AsType[*requestLockedError](err); isLocked {
		<-lockedErr.releaseChannel
		// The source responses may have expired during the wait.
		o.state = nil
		o.fetchedRequests = nil
		return nil, statemachine.ErrStale
	}
	return writeSet, err
}

// fetchSources sets o.verified to the request with the responses of its sources, or to nil if its policy has none.
// It reuses the responses to an earlier attempt's identical source requests, so that an unrelated change of the
// configuration does not repeat a slow fetch. No transaction is open while it waits.
func (o *decisionOperation) fetchSources(agent string) error {
	if !o.state.HasSourceSignals(o.request.Action) {
		o.verified = nil
		o.fetchedRequests = nil
		return nil
	}
	ctx := context.Background()
	verified := statemachine.VerifyRequest(o.request)
	var sourceRequests []statemachine.SourceRequest
	err := o.slots.runInSlot(ctx, agent, sequencer.MaxQueueWait, func() (err error) {
		sourceRequests, err = o.listSourceRequests(ctx, agent, verified)
		return err
	})
	if err != nil {
		return err
	}
	if len(sourceRequests) > 0 && slices.EqualFunc(sourceRequests, o.fetchedRequests, statemachine.SourceRequest.Equal) {
		return nil
	}
	o.verified = verified.WithSourceResponses(o.sources.FetchResponses(ctx, sourceRequests))
	o.fetchedRequests = sourceRequests
	return nil
}

func (d *Decisions) listSourceRequests(ctx context.Context, agent string, verified *statemachine.VerifiedRequest) ([]statemachine.SourceRequest, error) {
	return d.sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) ([]statemachine.SourceRequest, error) {
		return view.ListSourceRequests(view.State.Prepare(agent, verified))
	})
}

// addToken adds the execution token to the permit in entry, or to the original permit of a repeated request.
func (d *Decisions) addToken(entry *ledger.Entry) (err error) {
	decision := entry.Decision
	permit := cmp.Or(decision.Response.Original, &decision.Response)
	audience := decision.Request.Audience
	if !permit.IsPermit() || audience == "" || audience == wire.GatewayAudience {
		return nil
	}
	decidedAt := entry.Time
	if permit.Entry != entry.Index {
		decidedAt, err = d.sequencer.Read(context.Background(), func(view *statemachine.View, _ *ledger.Log) (time.Time, error) {
			return view.GetEntryTime(permit.Entry)
		})
		if err != nil {
			return err
		}
	}
	// A permit that is dated after a clock reset gets no new token, which would become valid on that date.
	if decidedAt.After(entry.Time) {
		return nil
	}
	permit.Token, err = d.issuer.IssueToken(d.sequencer.GetSnapshot().Deployment, decision, permit, decidedAt)
	return err
}
