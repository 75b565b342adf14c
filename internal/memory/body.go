package memory

import (
	"container/list"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// InitialBufferBytes is the capacity of a body's first buffer, which the smallest reservation covers.
const InitialBufferBytes = 8 << 10

// BodyLimit is the maximum size of a request body, and the error message for a body that exceeds it.
type BodyLimit struct {
	MaxBytes int64
	Message  string
}

var errBodyTruncated = wire.Problemf(jsonvalue.CodeInvalidJSON, "the request body is truncated; retry the request")

// ReadBody returns the body of request. It uses buffer, which may be nil, until the body exceeds its capacity. The
// reservation grows as bytes arrive, and not by Content-Length, so that a slow client uses little memory.
func (r *Reservation) ReadBody(w http.ResponseWriter, request *http.Request, limit BodyLimit, buffer []byte) ([]byte, error) {
	if request.ContentLength > limit.MaxBytes {
		return nil, wire.Problemf(wire.CodeTooLarge, "%s", limit.Message)
	}
	// One further byte detects the end of the body, or a body that is too large.
	maxCapacity := limit.MaxBytes + 1
	if request.ContentLength >= 0 {
		maxCapacity = request.ContentLength + 1
	}
	body := buffer[:0]
	for {
		if len(body) == cap(body) {
			capacity := min(max(4*int64(cap(body)), InitialBufferBytes), maxCapacity)
			if err := r.resize(classifyCharge(capacity)); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, capacity), body...)
		}
		byteCount, err := r.readChunk(w, request.Body, body[len(body):cap(body)])
		body = body[:len(body)+byteCount]
		switch {
		case int64(len(body)) >= maxCapacity:
			return nil, wire.Problemf(wire.CodeTooLarge, "%s", limit.Message)
		case errors.Is(err, errBudgetFull):
			return nil, err
		case errors.Is(err, io.EOF) && int64(len(body)) >= request.ContentLength:
			return body, nil
		case err != nil:
			return nil, errBodyTruncated
		}
	}
}

// upload is an anonymous request that is blocked on its body. Anyone can fill the anonymous share with such requests,
// and a freeze may have no login, so a new anonymous request evicts those that have been blocked longest.
type upload struct {
	charge     charge
	controller *http.ResponseController
	blockedAt  time.Time
	isEvicted  bool
}

// evictionGracePeriod is how long a small upload is safe from eviction by large requests, of which a few could
// otherwise evict every upload.
const evictionGracePeriod = time.Second

// readChunk reads from body once. It returns errBudgetFull if the request is evicted meanwhile.
func (r *Reservation) readChunk(w http.ResponseWriter, body io.Reader, chunk []byte) (int, error) {
	if r.account.kind != Anonymous {
		return body.Read(chunk)
	}
	blocked := &upload{charge: r.charge, controller: http.NewResponseController(w), blockedAt: time.Now()}
	element := r.budget.addUpload(blocked)
	byteCount, err := body.Read(chunk)
	r.budget.removeUpload(element)
	r.charge = blocked.charge
	if blocked.isEvicted {
		return 0, errBudgetFull
	}
	return byteCount, err
}

func (b *Budget) addUpload(blocked *upload) *list.Element {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.anonymousUploads.PushBack(blocked)
}

// removeUpload has no effect if the upload has been evicted.
func (b *Budget) removeUpload(element *list.Element) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.anonymousUploads.Remove(element)
}

// evictOldestUpload frees the charge of one upload for a charge of requestedClass, and interrupts its read. It reports
// whether it evicted one. The caller holds b.mutex, so the upload's handler has not returned.
func (b *Budget) evictOldestUpload(anonymous *account, requestedClass chargeClass) bool {
	element := b.anonymousUploads.Front()
	if element == nil {
		return false
	}
	oldest := element.Value.(*upload)
	if requestedClass != classSmall && oldest.charge.class == classSmall && time.Since(oldest.blockedAt) < evictionGracePeriod {
		return false
	}
	b.anonymousUploads.Remove(element)
	oldest.isEvicted = true
	b.setCharge(anonymous, &oldest.charge, charge{})
	_ = oldest.controller.SetReadDeadline(time.Unix(1, 0)) // Setting the deadline fails only on a closed connection, where the read also fails.
	return true
}
