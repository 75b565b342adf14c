package httpserver

import (
	"net/http"
	"time"
)

// deadlineWriter applies writeTimeout to each write. http.Server.WriteTimeout would also count the time
// that a handler waits, which is a minute for a long poll and several for a tool call.
type deadlineWriter struct {
	http.ResponseWriter
	hasStarted bool
}

func (w *deadlineWriter) WriteHeader(status int) {
	w.hasStarted = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *deadlineWriter) Write(data []byte) (int, error) {
	w.hasStarted = true
	w.setDeadline()
	defer w.clearDeadline()
	return w.ResponseWriter.Write(data)
}

// Flush implements http.Flusher. A failed flush cancels the request's context.
func (w *deadlineWriter) Flush() {
	w.hasStarted = true
	w.setDeadline()
	defer w.clearDeadline()
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}

// Unwrap supports http.ResponseController.
func (w *deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// setDeadline ignores its error, which occurs only on a closed connection, where the write also fails.
func (w *deadlineWriter) setDeadline() {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
}

// clearDeadline is required because HTTP/2 resets a stream at its deadline even if no write is blocked.
func (w *deadlineWriter) clearDeadline() {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Time{})
}
