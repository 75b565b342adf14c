// Package console serves the web interface: server-rendered pages, and one script that requests passkey
// signatures. It contains no authorization logic. A session is read-only, and every write is a signed statement.
//
// Agents supply much of the page content. Every value is therefore HTML-escaped, invisible characters are
// shown as escape sequences, and the content security policy allows only the daemon's own files.
package console

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/server/httpserver"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/wire"
)

// console is the state that all requests share.
type console struct {
	service *service.Service
	// site and basePath, the path prefix under which a proxy serves the console, are derived from the
	// public URL and never from a request.
	site     approvals.RelyingParty
	basePath string
	analyses analysisCache
}

// requestContext is the state of one HTTP request.
type requestContext struct {
	*console
	w      http.ResponseWriter
	r      *http.Request
	caller authn.Caller
	// reservation is zero on a public route that has no body.
	reservation memory.Reservation
	// user is the authenticated person, or nil on a route that requires no session.
	user *wire.Person
	// skippedMessage lists the requests that the form selected and the prepared statement omits.
	skippedMessage string
}

type handlerFunc func(*requestContext) error

// publicRoutes require no session, and authenticatedRoutes require one. The service checks roles.
var (
	publicRoutes = map[string]handlerFunc{
		"GET /static/{file}": (*requestContext).serveStaticFile,
		"GET /login":         (*requestContext).showLoginForm,
		"POST /login/start":  (*requestContext).startLogin,
		"POST /login":        (*requestContext).finishLogin,
		"GET /enrol":         (*requestContext).showEnrollmentForm,
		"POST /enrol":        (*requestContext).showCreatedPasskey,
	}
	authenticatedRoutes = map[string]handlerFunc{
		"GET /{$}":                     (*requestContext).redirectToHome,
		"POST /logout":                 (*requestContext).endSession,
		"GET /inbox":                   (*requestContext).showInbox,
		"GET /requests/{id}":           (*requestContext).showRequest,
		"GET /proposals":               (*requestContext).showProposals,
		"GET /proposals/{id}":          (*requestContext).showProposal,
		"GET /proposals/{id}/history":  (*requestContext).showBacktest,
		"GET /propose":                 (*requestContext).showProposalForm,
		"POST /propose":                (*requestContext).reviewDraft,
		"GET /documents/{kind}":        (*requestContext).showDocuments,
		"GET /documents/{kind}/{name}": (*requestContext).showDocument,
		"GET /trail":                   (*requestContext).showAuditLog,
		"GET /trail/{entry}":           (*requestContext).showEntry,
		"POST /sign/{operation}":       (*requestContext).prepareStatement,
		"POST /record":                 (*requestContext).recordStatement,
	}
)

// apiPaths are the paths outside /v1/ that the API handler serves.
var apiPaths = []string{"/healthz", "/readyz", "/openapi.json", "/mcp"}

// New returns a handler that serves the console's routes and passes other requests to api.
// publicURL must be valid for approvals.ParseSite.
func New(svc *service.Service, publicURL *url.URL, api http.Handler) http.Handler {
	site, _ := approvals.ParseRelyingParty(publicURL)
	c := &console{service: svc, site: site, basePath: strings.TrimRight(publicURL.EscapedPath(), "/")}
	mux := http.NewServeMux()
	for pattern, handler := range publicRoutes {
		mux.Handle(pattern, c.wrapHandler(handler))
	}
	for pattern, handler := range authenticatedRoutes {
		mux.Handle(pattern, c.wrapHandler(requireSession(handler)))
	}
	notFoundHandler := c.wrapHandler(func(*requestContext) error {
		return wire.Problemf(wire.CodeNotFound, "there is no page at this URL")
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/") || slices.Contains(apiPaths, r.URL.Path) {
			api.ServeHTTP(w, r)
		} else if _, pattern := mux.Handler(r); pattern != "" {
			mux.ServeHTTP(w, r)
		} else if strings.Contains(r.Header.Get("Accept"), "text/html") {
			notFoundHandler(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"X-Frame-Options":              "DENY",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// wrapHandler adds the security headers, the CSRF check and error responses to handler.
func (c *console) wrapHandler(handler handlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		rc := &requestContext{console: c, w: w, r: r}
		defer rc.reservation.Release()
		// Browsers send an Origin header with every POST, and a cross-origin page cannot forge it.
		if r.Method == http.MethodPost && r.Header.Get("Origin") != c.site.Origin {
			rc.writeError(wire.Problemf(wire.CodeNotAuthorized, "the request's origin is not %s; open the console at that URL", c.site.Origin))
		} else if err := handler(rc); err != nil {
			rc.writeError(err)
		}
	}
}

// writeError reports err as JSON to console.js, and otherwise as an error page or a redirect to the login page.
func (rc *requestContext) writeError(err error) {
	problem, ok := errors.AsType[*wire.Problem](err)
	if !ok {
		rc.service.LogError("the page "+rc.r.Pattern+" failed", err)
		problem = wire.Problemf(wire.CodeUnavailable, "the daemon could not complete the request, and logged the cause; try again")
	}
	if problem.Code == wire.CodeRateLimited || problem.Code == wire.CodeUnavailable {
		httpserver.SetRetryAfter(rc.w, rc.r, "1")
	}
	switch {
	case rc.r.Header.Get("Accept") == "application/json":
		_ = rc.writeJSON(problem.StatusCode, scriptResponse{Message: formatSentence(problem.Detail)})
	case problem.Code == wire.CodeUnauthenticated && rc.r.Method != http.MethodPost:
		rc.redirectTo("/login?next=" + url.QueryEscape(rc.r.URL.RequestURI()))
	default:
		_ = rc.writePage(problem.StatusCode, "problem", page{Title: "Request failed", Body: problem})
	}
}

// reserveMemory reserves memory for the request from the share of its caller, who may be anonymous.
func (rc *requestContext) reserveMemory() (err error) {
	rc.reservation, err = rc.service.Memory.Reserve(rc.caller.GetClient())
	return err
}

// startWork resizes the request's reservation for processing a value of estimatedBytes.
func (rc *requestContext) startWork(estimatedBytes int64) error {
	return rc.reservation.StartWork(httpserver.GetCancelableContext(rc.r), estimatedBytes, memory.QueueTimeout)
}

func (rc *requestContext) redirectTo(path string) {
	rc.w.Header().Set("Location", rc.basePath+path)
	rc.w.WriteHeader(http.StatusSeeOther)
}

// hasRole reports whether the user has at least one of roles.
func (rc *requestContext) hasRole(roles ...wire.Role) bool {
	return rc.user != nil && slices.ContainsFunc(roles, func(role wire.Role) bool { return slices.Contains(rc.user.Roles, role) })
}

// redirectToHome redirects to the default page for the user's roles.
func (rc *requestContext) redirectToHome() error {
	switch {
	case rc.isRecovering():
		rc.redirectTo("/documents/person/" + rc.user.Name)
	case rc.hasRole(wire.Approver):
		rc.redirectTo("/inbox")
	case rc.hasRole(wire.Maker, wire.Checker):
		rc.redirectTo("/proposals")
	case rc.hasRole(wire.Auditor):
		rc.redirectTo("/trail")
	default:
		rc.redirectTo("/documents/policy")
	}
	return nil
}
