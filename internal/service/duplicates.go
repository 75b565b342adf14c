package service

import (
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/search/resources"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/wire"
)

// maxDuplicates is how many other requests for one resource are examined. The rest are counted, so that many
// new requests cannot hide an earlier permit.
const maxDuplicates = 20

// duplicateFinder describes the entries that one page of pending requests may duplicate.
type duplicateFinder struct {
	view         *statemachine.View
	links        Links
	requestsByID map[wire.ID]*wire.PendingRequest
	// descriptions caches the result of describeEntry by entry index.
	descriptions map[int64][]wire.Duplicate
}

// addDuplicates adds to each of requests the other requests for its resources, except those that expired unsigned.
func (b *Inbox) addDuplicates(view *statemachine.View, requests []*wire.PendingRequest) error {
	finder := duplicateFinder{view: view, links: b.links, requestsByID: map[wire.ID]*wire.PendingRequest{}, descriptions: map[int64][]wire.Duplicate{}}
	resourceIDs := make([][]string, len(requests))
	for i, request := range requests {
		finder.requestsByID[request.ID] = request
		resourceIDs[i] = listDistinctResourceIDs(request)
	}
	entriesByResource, err := resources.FindEntryIndexes(view.Records, slices.Concat(resourceIDs...))
	if err != nil {
		return err
	}
	for i, request := range requests {
		for _, resourceID := range resourceIDs[i] {
			if err := finder.addMatches(request, resourceID, entriesByResource[resourceID]); err != nil {
				return err
			}
		}
	}
	return nil
}

// listDistinctResourceIDs returns unfolded ids, because the index contains more than one folding of each.
func listDistinctResourceIDs(request *wire.PendingRequest) (ids []string) {
	for _, requirement := range listRequirements(&request.ApprovalView) {
		ids = append(ids, requirement.ResourceID)
	}
	slices.SortFunc(ids, compareResourceIDs)
	return slices.CompactFunc(ids, func(a, b string) bool { return compareResourceIDs(a, b) == 0 })
}

func compareResourceIDs(a, b string) int { return strings.Compare(fold.FoldName(a), fold.FoldName(b)) }

// addMatches adds to request the duplicates for resourceID among entryIndexes, newest first.
func (f *duplicateFinder) addMatches(request *wire.PendingRequest, resourceID string, entryIndexes []int64) error {
	examinedCount := 0
	for listIndex, entryIndex := range slices.Backward(entryIndexes) {
		if entryIndex == request.EntryIndex {
			continue
		}
		if examinedCount == maxDuplicates {
			request.UnexaminedCount += listIndex + 1
			if _, includesOwnEntry := slices.BinarySearch(entryIndexes[:listIndex], request.EntryIndex); includesOwnEntry {
				request.UnexaminedCount--
			}
			break
		}
		examinedCount++
		duplicates, err := f.describeEntry(entryIndex)
		if err != nil {
			return err
		}
		matchIndex := slices.IndexFunc(duplicates, func(duplicate wire.Duplicate) bool { return compareResourceIDs(duplicate.ResourceID, resourceID) == 0 })
		if matchIndex >= 0 && (duplicates[matchIndex].Status != wire.StatusExpired || duplicates[matchIndex].IsInterrupted) {
			request.Duplicates = append(request.Duplicates, duplicates[matchIndex])
		}
	}
	return nil
}

// describeEntry describes the request at entryIndex once for each of its resources, with its current status and signers.
func (f *duplicateFinder) describeEntry(entryIndex int64) ([]wire.Duplicate, error) {
	if cachedDuplicates, isCached := f.descriptions[entryIndex]; isCached {
		return cachedDuplicates, nil
	}
	duplicates, err := f.view.DescribeDuplicates(entryIndex)
	f.descriptions[entryIndex] = duplicates
	if err != nil || len(duplicates) == 0 || duplicates[0].ID.IsZero() {
		return duplicates, err
	}
	id := duplicates[0].ID
	status := duplicates[0].Status
	var signers []string
	// View.DescribeDuplicates reports every waiting request as open, regardless of its signatures.
	if status == wire.StatusOpen {
		request, err := f.findSignedRequest(id)
		if err != nil {
			return nil, err
		}
		if request != nil {
			status = request.Status
			signers = listSigners(request)
		}
	}
	for i := range duplicates {
		duplicates[i].Status = status
		duplicates[i].Signers = signers
		duplicates[i].URL = f.links.buildRequestURL(id)
	}
	return duplicates, nil
}

// findSignedRequest returns the pending request id, or nil if it has no signature. It parses only a signed
// request, so an agent cannot make one page parse maxDuplicates large requests.
func (f *duplicateFinder) findSignedRequest(id wire.ID) (*wire.PendingRequest, error) {
	if request := f.requestsByID[id]; request != nil && len(request.Signatures) > 0 {
		return request, nil
	}
	if hasSignatures, err := f.view.HasSignatures(id); err != nil || !hasSignatures {
		return nil, err
	}
	return f.view.GetPendingRequest(id)
}

func listSigners(request *wire.PendingRequest) (signers []string) {
	for _, signature := range request.Signatures {
		if !slices.Contains(signers, signature.Signer) {
			signers = append(signers, signature.Signer)
		}
	}
	return signers
}
