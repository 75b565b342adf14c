package service

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/search/resources"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Inbox reads the requests that wait for approvers.
type Inbox struct {
	sequencer     *sequencer.Sequencer
	authenticator *authn.Authenticator
	decisions     *Decisions
	links         Links
	clock         func() time.Time
	entrySizes    entrySizeCache
}

// maxPageDuration ends a page of requests that are small but costly to evaluate.
const maxPageDuration = 5 * time.Second

// ListRequests returns a page of the pending requests that match filter and were opened after the entry
// afterIndex, oldest first. It omits unsigned requests that the rules would now deny.
func (b *Inbox) ListRequests(ctx context.Context, caller authn.Caller, filter wire.InboxFilter, afterIndex int64) (*wire.Page[*wire.PendingRequest], error) {
	return readAsPerson(ctx, b.sequencer, caller, requestReaderRoles, func(view *statemachine.View, log *ledger.Log) (*wire.Page[*wire.PendingRequest], error) {
		candidates, err := listCandidates(view, filter, afterIndex)
		if err != nil {
			return nil, err
		}
		firstPage := candidates[:min(len(candidates), approvals.MaxBatchItems)]
		if err := log.Prefetch(store.CollectRanges(firstPage, statemachine.OpenRequest.ListPrefetchRanges)); err != nil {
			return nil, err
		}
		page := new(wire.Page[*wire.PendingRequest])
		startTime := time.Now()
		var examinedBytes int
		var estimatedMemory int64
		for examinedCount, candidate := range candidates {
			// The limits apply to the requests examined, and not to the matches, so that the transaction stays short.
			if examinedCount == maxPageItems || len(page.Items) == approvals.MaxBatchItems || examinedBytes > maxPageBytes || estimatedMemory > memory.MaxPageEstimate ||
				examinedCount > 0 && time.Since(startTime) > maxPageDuration {
				page.NextCursor = strconv.FormatInt(afterIndex, 10)
				break
			}
			text, err := log.ReadEntry(candidate.EntryIndex)
			if err != nil {
				return nil, err
			}
			pending, err := view.GetPendingRequest(candidate.ID)
			if err != nil {
				return nil, err
			}
			afterIndex = candidate.EntryIndex
			examinedBytes += len(text)
			estimatedMemory += memory.EstimateJSON(text)
			pending.URL = b.links.buildRequestURL(candidate.ID)
			if matchesFilter(filter, pending) {
				page.Items = append(page.Items, pending)
			}
		}
		return page, b.addDuplicates(view, page.Items)
	})
}

// listCandidates returns the open requests after afterIndex that the indexes cannot rule out for filter.
func listCandidates(view *statemachine.View, filter wire.InboxFilter, afterIndex int64) ([]statemachine.OpenRequest, error) {
	candidates, err := view.ListOpenRequests(cmp.Or(filter.Agent, "*"))
	if err != nil {
		return nil, err
	}
	candidates = slices.DeleteFunc(candidates, func(request statemachine.OpenRequest) bool { return request.EntryIndex <= afterIndex })
	if filter.Resource == "" || strings.Contains(filter.Resource, "*") {
		return candidates, nil
	}
	entriesByResource, err := resources.FindEntryIndexes(view.Records, []string{filter.Resource})
	return slices.DeleteFunc(candidates, func(request statemachine.OpenRequest) bool {
		_, isIndexed := slices.BinarySearch(entriesByResource[filter.Resource], request.EntryIndex)
		return !isIndexed
	}), err
}

func matchesFilter(filter wire.InboxFilter, pending *wire.PendingRequest) bool {
	status := pending.Status
	if pending.Denial != nil {
		if len(pending.Signatures) == 0 {
			return false
		}
		// The request's signatures would permit the request if the rules or a budget changed, so it is listed as signed.
		status = wire.StatusSigned
	}
	if status != cmp.Or(filter.Status, wire.StatusOpen) || !engine.MatchPattern(cmp.Or(filter.Action, "*"), pending.Request.Action) {
		return false
	}
	requirements := pending.Requirements
	if len(requirements) == 0 || requirements[0].Signal == "" {
		requirements = listRequirements(&pending.ApprovalView)
	}
	return slices.ContainsFunc(requirements, func(requirement wire.ApprovalRequirement) bool {
		amount := requirement.Value.Number()
		hasAmount := requirement.Value.Kind() == jsonvalue.KindNumber
		return (filter.Signal == "" || filter.Signal == requirement.Signal) &&
			engine.MatchPattern(fold.FoldName(cmp.Or(filter.Resource, "*")), fold.FoldName(requirement.ResourceID)) &&
			(filter.MinAmount == nil || hasAmount && amount.Compare(*filter.MinAmount) >= 0) &&
			(filter.MaxAmount == nil || hasAmount && amount.Compare(*filter.MaxAmount) <= 0)
	})
}

// listRequirements returns the resource and value that a signature would name, for each approval signal of approvalView.
func listRequirements(approvalView *wire.ApprovalView) (requirements []wire.ApprovalRequirement) {
	for _, spec := range approvalView.Specs {
		if signal, err := engine.NewSignal(spec); err == nil {
			requirement, _ := signal.GetRequirement(&approvalView.Request)
			requirements = append(requirements, requirement)
		}
	}
	return requirements
}

// PreviewRequest returns the approval view of a request that no agent has sent yet. It records nothing.
func (b *Inbox) PreviewRequest(ctx context.Context, caller authn.Caller, preview *wire.Preview) (*wire.ApprovalView, error) {
	// The caller is authorized before any source is called.
	_, err := b.sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*wire.Person, error) {
		return caller.RequirePerson(view, requestReaderRoles...)
	})
	if err != nil {
		return nil, err
	}
	verified := statemachine.VerifyRequest(&preview.Request)
	sourceRequests, err := b.decisions.listSourceRequests(ctx, preview.Agent, verified)
	if err != nil {
		return nil, err
	}
	verified = verified.WithSourceResponses(b.decisions.sources.FetchResponses(ctx, sourceRequests))
	return readAsPerson(ctx, b.sequencer, caller, requestReaderRoles, func(view *statemachine.View, _ *ledger.Log) (*wire.ApprovalView, error) {
		approvalView, err := view.PreviewRequest(preview.Agent, verified)
		if err != nil {
			return nil, err
		}
		pending := &wire.PendingRequest{ApprovalView: *approvalView}
		return &pending.ApprovalView, b.addDuplicates(view, []*wire.PendingRequest{pending})
	})
}
