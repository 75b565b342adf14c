package httpserver

import (
	"context"
	"net/http"
)

type cancelableContextKey struct{}

// DetachContext gives handler a request context that a client's disconnect does not cancel. A disconnect
// then cannot lose a write, record a model call as failed, or close a pooled database connection mid-query.
// A handler that waits or scans opts in to cancellation with GetCancelableContext.
func DetachContext(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		detachedContext := context.WithValue(context.WithoutCancel(r.Context()), cancelableContextKey{}, r.Context())
		handler.ServeHTTP(w, r.WithContext(detachedContext))
	})
}

// GetCancelableContext returns the original context of r, which is canceled when the client disconnects.
func GetCancelableContext(r *http.Request) context.Context {
	if originalContext, isDetached := r.Context().Value(cancelableContextKey{}).(context.Context); isDetached {
		return originalContext
	}
	return r.Context()
}
