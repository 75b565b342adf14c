// Package memory divides the daemon's memory among the requests in progress, so that no client can exhaust it or
// starve other clients.
//
// Each request has a Reservation, whose size follows the request: the body while it arrives, the parsed value
// while it is processed, and the response until the client has read it. A reservation can grow only if
//
//   - its client stays within the share for its kind, and
//   - at least as much of the budget stays free as the client then uses, which leaves memory for the next client.
//
// A share has two exceptions. An eighth of it is always available to the client's small requests, such as a freeze.
// And large parsed values have a separate allowance, so that queued bodies cannot prevent their own processing.
package memory

import (
	"container/list"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/parmana/parmana/wire"
)

const (
	// BudgetBytes is the memory for all requests in progress.
	BudgetBytes = 448 << 20
	// governanceBytes is the part of BudgetBytes that agents and executors cannot use.
	governanceBytes = 32 << 20

	largeShareBytes = 80 << 20
	smallShareBytes = 16 << 20

	// minReservationBytes is the charge for a request that has no body or a small one, including a long poll.
	minReservationBytes = 16 << 10
	// maxSmallBytes is the size of the largest reservation that can use the guaranteed part of a share.
	maxSmallBytes = 128 << 10
	// maxReservationBytes caps an estimate, so that an idle daemon admits every request.
	maxReservationBytes = 112 << 20
)

// ClientKind determines a client's share.
type ClientKind uint8

// The kinds of client.
const (
	Anonymous ClientKind = iota
	Agent
	Executor
	Person
)

func (k ClientKind) String() string {
	return [...]string{"anonymous", "agent", "executor", "person"}[k]
}

// Client identifies the owner of a share. The zero Client represents all callers that have no credential.
type Client struct {
	Kind ClientKind
	// Name is the name of an enrolled agent or person. For an executor, it is the name of the permit's agent.
	Name string
}

var (
	errShareExceeded = wire.Problemf(wire.CodeRateLimited, "the caller's requests in progress use its whole share of the daemon's memory; send fewer large requests at a time, and retry")
	errBudgetFull    = wire.Problemf(wire.CodeUnavailable, "other requests in progress use the memory that this request needs; retry the request")
)

// Budget tracks every client's reservations. It is safe for concurrent use.
type Budget struct {
	observeRejection func(error)

	mutex     sync.Mutex
	usedBytes int64
	accounts  map[Client]*account
	// anonymousUploads contains an *upload for each body that is arriving without a credential, oldest first.
	anonymousUploads list.List
}

// account is one client's usage. Budget.mutex guards its counts.
type account struct {
	kind ClientKind
	// shareBytes is the client's share, and budgetBytes is the part of the budget that its kind can use.
	shareBytes, budgetBytes int64
	bytesByClass            [classCount]int64
	// workSemaphore limits the estimated size of the large values that the client has in processing.
	workSemaphore *semaphore.Weighted
}

// chargeClass determines how a charge counts toward a share.
type chargeClass uint8

const (
	// classSmall can use the guaranteed part of the share.
	classSmall chargeClass = iota
	classRegular
	// classExempt is for large parsed values, of which maxReservationBytes are not counted in the share.
	classExempt
	classCount
)

// charge is an amount of memory that is counted in an account.
type charge struct {
	byteCount int64
	class     chargeClass
}

func classifyCharge(byteCount int64) charge {
	if byteCount <= maxSmallBytes {
		return charge{byteCount: max(byteCount, minReservationBytes), class: classSmall}
	}
	return charge{byteCount: byteCount, class: classRegular}
}

// NewBudget returns an unused budget. It calls observeRejection with the error of each agent's request that it rejects.
func NewBudget(observeRejection func(error)) *Budget {
	return &Budget{observeRejection: observeRejection, accounts: map[Client]*account{}}
}

// GetUsage returns the reserved bytes of each kind of client.
func (b *Budget) GetUsage() map[ClientKind]int64 {
	bytesByKind := map[ClientKind]int64{Anonymous: 0, Agent: 0, Executor: 0, Person: 0}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, a := range b.accounts {
		bytesByKind[a.kind] += a.countSharedBytes() + a.bytesByClass[classExempt]
	}
	return bytesByKind
}

// getAccount returns the account of client, and creates it on first use. The caller holds b.mutex.
func (b *Budget) getAccount(client Client) *account {
	if existing := b.accounts[client]; existing != nil {
		return existing
	}
	a := &account{kind: client.Kind, shareBytes: largeShareBytes, budgetBytes: BudgetBytes, workSemaphore: semaphore.NewWeighted(maxConcurrentWorkBytes)}
	if client.Kind == Anonymous || client.Kind == Executor {
		a.shareBytes = smallShareBytes
	}
	if client.Kind == Agent || client.Kind == Executor {
		a.budgetBytes -= governanceBytes
	}
	b.accounts[client] = a
	return a
}

func (a *account) countSharedBytes() int64 {
	return a.bytesByClass[classSmall] + a.bytesByClass[classRegular]
}

// checkCharge returns an error if the charge added would exceed a limit of the account a. The caller holds b.mutex.
func (b *Budget) checkCharge(a *account, added charge) error {
	sharedBytes := a.countSharedBytes()
	clientBytes := sharedBytes + a.bytesByClass[classExempt] + added.byteCount
	if added.class != classExempt {
		sharedBytes += added.byteCount
	}
	smallBytes := a.bytesByClass[classSmall] + added.byteCount
	if added.class == classSmall && smallBytes <= a.shareBytes/8 {
		// The client's other charges do not count against the guaranteed part of its share.
		sharedBytes = smallBytes
		clientBytes = smallBytes
	}
	switch {
	case sharedBytes > a.shareBytes:
		return a.getShareError()
	case clientBytes > a.budgetBytes-b.usedBytes-added.byteCount:
		return errBudgetFull
	}
	return nil
}

// getShareError returns 503 for anonymous callers, because a caller is not responsible for the others' requests.
func (a *account) getShareError() error {
	if a.kind == Anonymous {
		return errBudgetFull
	}
	return errShareExceeded
}

// setCharge replaces *current with replacement, regardless of the limits. The caller holds b.mutex.
func (b *Budget) setCharge(a *account, current *charge, replacement charge) {
	a.bytesByClass[current.class] -= current.byteCount
	a.bytesByClass[replacement.class] += replacement.byteCount
	b.usedBytes += replacement.byteCount - current.byteCount
	*current = replacement
}

// requestCharge replaces *current with replacement if the limits allow it. To admit an anonymous request, it evicts
// the oldest anonymous uploads. The caller holds b.mutex, and *current is not the charge of a listed upload.
func (b *Budget) requestCharge(a *account, current *charge, replacement charge) error {
	previous := *current
	b.setCharge(a, current, charge{})
	if replacement.class == classExempt && a.bytesByClass[classExempt]+replacement.byteCount > maxReservationBytes {
		replacement.class = classRegular
	}
	err := b.checkCharge(a, replacement)
	for err != nil && a.kind == Anonymous && b.evictOldestUpload(a, replacement.class) {
		err = b.checkCharge(a, replacement)
	}
	if err != nil {
		replacement = previous
	}
	b.setCharge(a, current, replacement)
	return err
}
