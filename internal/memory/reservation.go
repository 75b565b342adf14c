package memory

import (
	"context"
	"time"
)

const (
	// maxUnqueuedWorkBytes is the estimated size of the largest value that is processed without queueing.
	maxUnqueuedWorkBytes = 512 << 10
	// maxConcurrentWorkBytes limits the total estimated size of one client's queued values that are processed
	// concurrently. Processing time is proportional to that size, so this also limits the client's use of the CPUs.
	// A larger value is processed alone.
	maxConcurrentWorkBytes = 16 << 20
	// QueueTimeout is how long a large value waits for its client's earlier ones.
	QueueTimeout = 3 * time.Second
	// PageBytes is the estimate for a read whose size is not known in advance, such as a page of results.
	PageBytes = 4 << 20
	// maxBufferedResponseBytes is the size of the largest response that net/http buffers without blocking.
	maxBufferedResponseBytes = 2 << 10
)

// Reservation is the memory of one request. It is not safe for concurrent use, and its owner must call Release.
type Reservation struct {
	budget  *Budget
	account *account
	charge  charge
	// workBytes is the weight that the reservation has acquired from account.workSemaphore.
	workBytes int64
}

// Reserve admits a request from client. It returns a value, so that a small request needs no allocation.
func (b *Budget) Reserve(client Client) (Reservation, error) {
	b.mutex.Lock()
	r := Reservation{budget: b, account: b.getAccount(client)}
	err := b.requestCharge(r.account, &r.charge, classifyCharge(0))
	b.mutex.Unlock()
	return r, r.reportRejection(err)
}

// ReserveResponse returns a reservation for a response of byteCount bytes, as after ResizeForResponse.
func (b *Budget) ReserveResponse(client Client, byteCount int) Reservation {
	b.mutex.Lock()
	r := Reservation{budget: b, account: b.getAccount(client)}
	b.mutex.Unlock()
	r.ResizeForResponse(byteCount)
	return r
}

// IsQueued reports whether StartWork queues a value of estimatedBytes. Otherwise, StartWork does not block.
func IsQueued(estimatedBytes int64) bool { return estimatedBytes > maxUnqueuedWorkBytes }

// StartWork resizes r for processing a value of estimatedBytes, which replaces any earlier value. A large value
// first waits for its client's earlier ones, until ctx is done or for at most timeout.
func (r *Reservation) StartWork(ctx context.Context, estimatedBytes int64, timeout time.Duration) error {
	r.EndWork()
	if !IsQueued(estimatedBytes) {
		return r.resize(classifyCharge(estimatedBytes))
	}
	workBytes := min(estimatedBytes, maxConcurrentWorkBytes)
	if !r.account.workSemaphore.TryAcquire(workBytes) {
		// A queued request must not occupy the guaranteed part of the share.
		if err := r.resize(charge{byteCount: r.charge.byteCount, class: max(r.charge.class, classRegular)}); err != nil {
			return err
		}
		queueCtx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if r.account.workSemaphore.Acquire(queueCtx, workBytes) != nil {
			return r.reportRejection(r.account.getShareError())
		}
	}
	r.workBytes = workBytes
	return r.resize(charge{byteCount: min(estimatedBytes, maxReservationBytes), class: classExempt})
}

// AddWork is StartWork for a value that is needed in addition to the value that r already covers.
func (r *Reservation) AddWork(ctx context.Context, estimatedBytes int64, timeout time.Duration) error {
	return r.StartWork(ctx, r.charge.byteCount+estimatedBytes, timeout)
}

// EndWork lets the client's next large value be processed, and retains the memory. Call it before waiting for another
// system.
func (r *Reservation) EndWork() {
	if r.workBytes > 0 {
		r.account.workSemaphore.Release(r.workBytes)
		r.workBytes = 0
	}
}

// DiscardValue shrinks r to the size of a request that has no body.
func (r *Reservation) DiscardValue() { r.forceResize(classifyCharge(0)) }

// ResizeForResponse resizes r to a response of byteCount bytes, which the client may never read. It cannot fail, because
// the response may report a durable entry. A client that then exceeds its share can start no further large request.
func (r *Reservation) ResizeForResponse(byteCount int) {
	if byteCount <= maxBufferedResponseBytes {
		r.Release()
		return
	}
	r.forceResize(charge{byteCount: int64(byteCount), class: classRegular})
}

// Release frees r. It has no effect on a reservation that is zero, rejected, moved or already released.
func (r *Reservation) Release() { r.forceResize(charge{}) }

// Move returns a reservation that owns the memory of r, for work that outlasts the request.
func (r *Reservation) Move() Reservation {
	r.EndWork()
	moved := *r
	r.charge = charge{}
	return moved
}

func (r *Reservation) resize(replacement charge) error {
	if replacement == r.charge {
		return nil
	}
	r.budget.mutex.Lock()
	err := r.budget.requestCharge(r.account, &r.charge, replacement)
	r.budget.mutex.Unlock()
	return r.reportRejection(err)
}

// forceResize ends the work after it changes the charge, so that the client's next value finds the memory free.
func (r *Reservation) forceResize(replacement charge) {
	if replacement != r.charge {
		r.budget.mutex.Lock()
		r.budget.setCharge(r.account, &r.charge, replacement)
		r.budget.mutex.Unlock()
	}
	r.EndWork()
}

func (r *Reservation) reportRejection(err error) error {
	if err != nil && r.account.kind == Agent {
		r.budget.observeRejection(err)
	}
	return err
}
