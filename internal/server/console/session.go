package console

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/wire"
)

// newSessionCookie returns a __Host- cookie for an HTTPS origin. A plain HTTP origin is always localhost, where
// Safari drops Secure cookies and daemons on different ports share a cookie jar, so that name includes the port.
func (c *console) newSessionCookie(token string) *http.Cookie {
	cookie := &http.Cookie{
		Name:     "__Host-parmana",
		Value:    token,
		Path:     "/",
		Secure:   true,
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
		MaxAge:   int(authn.SessionLifetime.Seconds()),
	}
	if origin, _ := url.Parse(c.site.Origin); origin.Scheme == "http" {
		cookie.Name = "parmana-" + origin.Port()
		cookie.Secure = false
	}
	return cookie
}

func (rc *requestContext) getSessionToken() string {
	if cookie, err := rc.r.Cookie(rc.newSessionCookie("").Name); err == nil {
		return cookie.Value
	}
	return ""
}

// requireSession returns a handler that authenticates the session cookie and then calls nextHandler.
func requireSession(nextHandler handlerFunc) handlerFunc {
	return func(rc *requestContext) error {
		caller, user, err := rc.service.Authn.AuthenticateSession(rc.r.Context(), rc.getSessionToken())
		if err != nil {
			return err
		}
		rc.caller = caller
		rc.user = user
		if err := rc.reserveMemory(); err != nil {
			return err
		}
		// A form is charged by its size, so that a freeze does not queue behind the person's pages.
		if rc.r.Method != http.MethodPost {
			if err := rc.startWork(memory.PageBytes); err != nil {
				return err
			}
		}
		return nextHandler(rc)
	}
}

// sanitizeRedirectPath returns targetPath if it is a same-origin path, and "/" otherwise, to prevent an open redirect.
func sanitizeRedirectPath(targetPath string) string {
	parsedURL, err := url.Parse(targetPath)
	if err != nil || parsedURL.Host != "" || !strings.HasPrefix(targetPath, "/") || strings.HasPrefix(targetPath, "//") || strings.Contains(targetPath, `\`) {
		return "/"
	}
	return targetPath
}

func (rc *requestContext) showLoginForm() error {
	return rc.showPage("login", page{Title: "Sign in", Body: sanitizeRedirectPath(rc.r.URL.Query().Get("next"))})
}

func (rc *requestContext) startLogin() error {
	statement := rc.service.Authn.NewLoginStatement()
	text, err := statement.Encode()
	if err != nil {
		return err
	}
	return rc.writeJSON(http.StatusOK, scriptResponse{Statement: text})
}

// readEnvelope returns the statement and the WebAuthn assertion in the form.
func (rc *requestContext) readEnvelope() wire.Envelope {
	return wire.Envelope{
		Statement: rc.r.PostForm.Get("statement"),
		WebAuthn: wire.Assertion{
			CredentialID:      rc.getField("credentialId"),
			AuthenticatorData: rc.getField("authenticatorData"),
			ClientDataJSON:    rc.getField("clientDataJSON"),
			Signature:         rc.getField("signature"),
		},
	}
}

func (rc *requestContext) finishLogin() error {
	if err := rc.parseForm(); err != nil {
		return err
	}
	token, err := rc.service.Authn.StartSession(rc.r.Context(), rc.readEnvelope())
	if err != nil {
		return err
	}
	http.SetCookie(rc.w, rc.newSessionCookie(token))
	return rc.writeJSON(http.StatusOK, scriptResponse{NextPath: sanitizeRedirectPath(rc.getField("next"))})
}

func (rc *requestContext) endSession() error {
	if err := rc.service.Authn.EndSession(rc.r.Context(), rc.getSessionToken()); err != nil {
		return err
	}
	expiredCookie := rc.newSessionCookie("")
	expiredCookie.MaxAge = -1
	http.SetCookie(rc.w, expiredCookie)
	rc.redirectTo("/login")
	return nil
}

// isRecovering reports whether the session's passkey is a recovery key.
func (rc *requestContext) isRecovering() bool {
	return rc.caller.IsRecovering(rc.service.Sequencer.GetSnapshot())
}
