// Package httpserver configures net/http with the daemon's limits, timeouts and panic recovery.
package httpserver

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxHeaderBytes = 16 << 10
	headerTimeout  = 10 * time.Second
	// readTimeout limits reading a request, including its body. It does not limit the handler.
	readTimeout = time.Minute
	// writeTimeout limits each write of a response. It does not limit the handler.
	writeTimeout = time.Minute
	idleTimeout  = 2 * time.Minute
	// maxDiscardedBodyBytes is the size of the largest body whose rejection keeps an HTTP/1.1 connection open.
	maxDiscardedBodyBytes = 16 << 10
)

// Server serves HTTP/1.1, and HTTP/2 on TLS connections that negotiate it.
type Server struct {
	handler    http.Handler
	logger     *slog.Logger
	httpServer http.Server
	// unusedConnections is the set of connections that have not sent a request yet.
	unusedConnections sync.Map
	// activeRequestCount is the number of running handlers. HTTP/2 runs many on one connection, so the connection
	// limit alone does not bound their memory.
	activeRequestCount atomic.Int64
}

// New returns a server for handler.
func New(handler http.Handler, logger *slog.Logger) *Server {
	s := &Server{handler: handler, logger: logger}
	s.httpServer = http.Server{
		Handler:           http.HandlerFunc(s.handleRequest),
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		// net/http's limit is approximate and differs by protocol, so handleRequest enforces the exact one.
		MaxHeaderBytes: 2 * maxHeaderBytes,
		HTTP2:          &http.HTTP2Config{WriteByteTimeout: writeTimeout},
		ConnState:      s.trackConnection,
	}
	s.httpServer.RegisterOnShutdown(s.closeUnusedConnections)
	return s
}

// Serve accepts connections until Shutdown is called, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	err := s.httpServer.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Shutdown waits for in-flight requests. If ctx is done first, it closes their connections and returns an error.
func (s *Server) Shutdown(ctx context.Context) error {
	if err := s.httpServer.Shutdown(ctx); err != nil {
		return errors.Join(err, s.httpServer.Close())
	}
	return nil
}

func (s *Server) trackConnection(connection net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.unusedConnections.Store(connection, struct{}{})
	} else {
		s.unusedConnections.Delete(connection)
	}
}

// closeUnusedConnections prevents a preconnected client from delaying shutdown: net/http waits 5 seconds for one.
func (s *Server) closeUnusedConnections() {
	for connection := range s.unusedConnections.Range {
		_ = connection.(net.Conn).Close()
	}
}

func (s *Server) handleRequest(w http.ResponseWriter, r *http.Request) {
	writer := &deadlineWriter{ResponseWriter: w}
	defer writer.setDeadline() // net/http flushes the response after this function returns.
	defer s.recoverPanic(writer)
	if countHeaderBytes(r) > maxHeaderBytes {
		http.Error(writer, "the request headers exceed 16 KiB", http.StatusRequestHeaderFieldsTooLarge)
		return
	}
	defer s.activeRequestCount.Add(-1)
	if s.activeRequestCount.Add(1) > maxConnections {
		SetRetryAfter(writer, r, "1")
		http.Error(writer, "too many requests are in progress; retry the request", http.StatusServiceUnavailable)
		return
	}
	s.handler.ServeHTTP(writer, r)
}

// SetRetryAfter sets the headers of a response that rejects r for lack of capacity.
func SetRetryAfter(w http.ResponseWriter, r *http.Request, seconds string) {
	w.Header().Set("Retry-After", seconds)
	// To reuse an HTTP/1.1 connection, net/http reads the rest of the body before it responds, and that may never arrive.
	if r.ProtoMajor == 1 && (r.ContentLength < 0 || r.ContentLength > maxDiscardedBodyBytes) {
		w.Header().Set("Connection", "close")
	}
}

// countHeaderBytes returns the size of the request line and headers of r in HTTP/1.1 encoding.
func countHeaderBytes(r *http.Request) int {
	byteCount := len(r.Method) + len(r.RequestURI) + len(r.Host) + len("  HTTP/1.1\r\nHost: \r\n\r\n")
	for name, values := range r.Header {
		for _, value := range values {
			byteCount += len(name) + len(value) + len(": \r\n")
		}
	}
	return byteCount
}

// recoverPanic logs a handler's panic and responds with status 500. If the response has already started, it
// aborts the response, so that the client cannot mistake it for a complete one.
func (s *Server) recoverPanic(writer *deadlineWriter) {
	cause := recover()
	if cause == nil {
		return
	}
	s.logger.Error("a handler panicked", "cause", cause, "stack", string(debug.Stack()))
	if writer.hasStarted {
		panic(http.ErrAbortHandler)
	}
	clear(writer.Header())
	http.Error(writer, "internal error", http.StatusInternalServerError)
}
