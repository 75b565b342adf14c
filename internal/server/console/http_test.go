package console_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/internal/server/console"
	"github.com/parmana/parmana/internal/testutil/softkey"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/wire"
)

// httpClient sends the same requests as console.js, with a software passkey whose fields a test can set.
type httpClient struct {
	*softkey.Key
	t      *testing.T
	d      *testserver.Deployment
	name   string
	header http.Header
	cookie *http.Cookie
}

func newHTTPClient(t *testing.T, d *testserver.Deployment, name string, roles ...wire.Role) *httpClient {
	c := &httpClient{Key: softkey.New(d.ConsoleURL), t: t, d: d, name: name, header: http.Header{"Origin": {d.ConsoleURL}}}
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, wire.Person{Name: name, Roles: roles, Keys: []string{c.PublicKey.String()}}))
	return c
}

// sendRequest POSTs form to path, or sends a GET if form is nil.
func (c *httpClient) sendRequest(path string, form url.Values) (*http.Response, string) {
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, c.d.URL+path, strings.NewReader(form.Encode()))
	require.NoError(c.t, err)
	request.Header = c.header.Clone()
	if form != nil {
		request.Method = http.MethodPost
		maps.Copy(request.Header, http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Accept": {"application/json"}})
	}
	request.Close = true
	if c.cookie != nil {
		request.AddCookie(c.cookie)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return response, string(body)
}

func (c *httpClient) getStatusCode(path string, form url.Values) int {
	response, _ := c.sendRequest(path, form) //nolint:bodyclose // sendRequest closes the body.
	return response.StatusCode
}

func (c *httpClient) prepareStatement(path string, form url.Values) string {
	_, body := c.sendRequest(path, form) //nolint:bodyclose // sendRequest closes the body.
	response, err := jsonvalue.Parse([]byte(body))
	require.NoError(c.t, err)
	require.NotEmpty(c.t, response.Get("statement").Text(), body)
	return response.Get("statement").Text()
}

func (c *httpClient) signLogin() wire.Envelope {
	return c.SignStatement(c.prepareStatement("/login/start", url.Values{}))
}

const loginSucceeded = "login succeeded"

// submitLogin stores the session cookie and returns loginSucceeded, or returns the body of the error response.
func (c *httpClient) submitLogin(login wire.Envelope) string {
	response, body := c.sendRequest("/login", softkey.EncodeForm(login)) //nolint:bodyclose // sendRequest closes the body.
	if cookies := response.Cookies(); len(cookies) > 0 {
		c.cookie = cookies[0]
		return loginSucceeded
	}
	return body
}

func (c *httpClient) signIn() *httpClient {
	require.Equal(c.t, loginSucceeded, c.submitLogin(c.signLogin()))
	return c
}

// getApprovalForm returns the approval form on the page of the request with the given id.
func (c *httpClient) getApprovalForm(id wire.ID) url.Values {
	_, page := c.sendRequest("/requests/"+id.String(), nil) //nolint:bodyclose // sendRequest closes the body.
	selection := regexp.MustCompile(`name="request" value="(.*)"`).FindStringSubmatch(page)
	require.NotNil(c.t, selection, "the page has no approval form")
	return url.Values{"request": selection[1:]}
}

func (c *httpClient) prepareApproval(id wire.ID) string {
	return c.prepareStatement("/sign/approve", c.getApprovalForm(id))
}

func (c *httpClient) submitEnvelope(envelope wire.Envelope) testserver.Response {
	return c.d.SubmitStatement(wire.Submission{Envelope: envelope})
}

func TestAssertionIsValidOnlyForItsStatement(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newHTTPClient(t, d, "kiran", wire.Approver).signIn()
	request := testserver.NewExpenseRequest(t)
	id := d.SubmitPending(request)
	statement := kiran.prepareApproval(id)
	validKey := *kiran.Key
	assertRejected := func(envelope wire.Envelope, expectedDetail string) {
		t.Helper()
		assert.Contains(t, d.RequireStatus("403 statement_invalid", kiran.submitEnvelope(envelope)).GetString("detail"), expectedDetail)
		d.RequireStatus("403 approval_invalid", d.RequestDecision(request, envelope))
		*kiran.Key = validKey
	}
	for _, otherEnvelope := range []wire.Envelope{kiran.signLogin(), kiran.SignStatement(kiran.prepareApproval(d.SubmitPending(testserver.NewExpenseRequest(t, "4800", "1"))))} {
		assertRejected(wire.Envelope{Statement: statement, WebAuthn: otherEnvelope.WebAuthn}, "does not match")
	}
	assertRejected(kiran.signLogin(), "is read-only")
	kiran.Flags = protocol.FlagUserPresent
	assertRejected(kiran.SignStatement(statement), "did not perform user verification")
	kiran.RelyingParty.Origin = "http://localhost:1"
	assertRejected(kiran.SignStatement(statement), `was used at "http://localhost:1"`)
	kiran.RelyingParty.RPID = "example.com"
	assertRejected(kiran.SignStatement(statement), "does not match")
	assertRejected(softkey.New(d.ConsoleURL).SignStatement(statement), "not enrolled")
	mismatchedKey := softkey.New(d.ConsoleURL)
	mismatchedKey.PublicKey.CredentialID = kiran.PublicKey.CredentialID
	assertRejected(mismatchedKey.SignStatement(statement), "does not match")
	assert.Contains(t, kiran.submitLogin(kiran.SignStatement(statement)), "not a login")
	assert.Equal(t, "open", d.GetPendingStatus(id))

	// The agent can attach a passkey approval to its request. The approval remains consumed after the key is revoked.
	signedEnvelope := kiran.SignStatement(statement)
	d.RequireStatus("200 approved", d.RequestDecision(request, signedEnvelope))
	d.RequireStatus("200", kiran.submitEnvelope(kiran.SignStatement(kiran.prepareStatement("/sign/revoke", url.Values{"key": {kiran.PublicKey.Fingerprint}}))))
	d.Restart()
	d.RequireStatus("409 approval_used", d.RequestDecision(testserver.NewExpenseRequest(t, "Taxi", "Cab"), signedEnvelope))
	assert.Equal(t, http.StatusSeeOther, kiran.getStatusCode("/inbox", nil), "revoking a key ends its sessions")
}

func TestApprovalMatchesDisplayedRequest(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newHTTPClient(t, d, "kiran", wire.Approver).signIn()
	lata := newHTTPClient(t, d, "lata", wire.Approver).signIn()
	id := d.SubmitPending(testserver.NewExpenseRequest(t, `"memo"`, `"gross": 9900, "memo"`))
	staleForm := kiran.getApprovalForm(id)
	d.ProposeAndApprove(wire.KindPolicy, testserver.LoadPolicy(t, "expense-reimbursement", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`, `"value": "parameters.amount"`, `"value": "parameters.gross"`))
	_, result := kiran.sendRequest("/sign/approve", staleForm) //nolint:bodyclose // sendRequest closes the body.
	assert.Contains(t, result, "Nothing was signed. C-1042 was skipped: the request changed after the page loaded")
	assert.Contains(t, kiran.prepareApproval(id), `"value":9900`)

	// After two people sign the same signal concurrently, one of them can still sign the second signal.
	payment := testserver.NewPaymentRequest(t)
	pendingID := d.SubmitPending(payment)
	first := kiran.prepareApproval(pendingID)
	second := lata.prepareApproval(pendingID)
	d.RequireStatus("200", kiran.submitEnvelope(kiran.SignStatement(first)))
	d.RequireStatus("200", lata.submitEnvelope(lata.SignStatement(second)))
	d.RequireStatus("200", lata.submitEnvelope(lata.SignStatement(lata.prepareApproval(pendingID))))
	d.RequireStatus("200 approved", d.RequestDecision(payment))

	// The request page still renders after the agent is retired.
	d.ApproveProposal(d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent))
	_, page := kiran.sendRequest("/requests/"+pendingID.String(), nil) //nolint:bodyclose // sendRequest closes the body.
	assert.Contains(t, page, "900,000 INR")
	assert.NotContains(t, page, "does not trust it")
}

func TestSignCounterMustIncreaseAndBackupFlagsMayChange(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newHTTPClient(t, d, "kiran", wire.Approver).signIn().signIn()
	for _, backupFlag := range []protocol.AuthenticatorFlags{protocol.FlagBackupEligible, protocol.FlagBackupState} {
		kiran.Flags |= backupFlag
		kiran.signIn()
	}
	kiran.SignatureCounter = 5
	kiran.signIn()
	assert.Contains(t, kiran.submitLogin(kiran.signLogin()), "from 5 to 5, so the passkey may have been cloned")
	request := testserver.NewExpenseRequest(t)
	statement := kiran.prepareApproval(d.SubmitPending(request))
	assert.Contains(t, d.RequireStatus("403 statement_invalid", kiran.submitEnvelope(kiran.SignStatement(statement))).GetString("detail"), "cloned")
	kiran.SignatureCounter = 6
	signedEnvelope := kiran.SignStatement(statement)
	receipt := d.RequireStatus("200", kiran.submitEnvelope(signedEnvelope))
	assert.Equal(t, receipt.GetEntryIndex(), d.RequireStatus("200", kiran.submitEnvelope(signedEnvelope)).GetEntryIndex(), "a retry is not treated as a cloned passkey")
	d.Restart()
	kiran.SignatureCounter = 0
	assert.Contains(t, kiran.submitLogin(kiran.signLogin()), "cloned")
	kiran.SignatureCounter = 9
	kiran.signIn()
	d.RequireStatus("200 approved", d.RequestDecision(request))
}

func TestSessionIsReadOnlyAndExpires(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newHTTPClient(t, d, "kiran", wire.BuiltInRoles...)
	login := kiran.signLogin()
	id := d.SubmitPending(testserver.NewExpenseRequest(t))
	require.Equal(t, loginSucceeded, kiran.submitLogin(login))
	entryCount := d.CountEntries()
	assert.Equal(t, 403, kiran.getStatusCode("/record", url.Values{"statement": {kiran.prepareApproval(id)}}))
	assert.Equal(t, 200, kiran.getStatusCode("/requests/"+id.String()+"?approve=1", nil))
	assert.Equal(t, 401, kiran.getStatusCode("/v1/pending", nil))
	assert.Equal(t, entryCount, d.CountEntries())

	for _, origin := range []string{"", "null", "http://localhost:1", "https://evil.example"} {
		kiran.header.Set("Origin", origin)
		assert.Equal(t, 403, kiran.getStatusCode("/logout", url.Values{}), origin)
	}
	kiran.header.Set("Origin", d.ConsoleURL)
	for nextPath, expected := range map[string]string{"/inbox?max=5": "/inbox?max=5", "//evil.example": "/", `/\evil.example`: "/", "https://evil.example": "/", "/\t/evil.example": "/"} {
		_, page := kiran.sendRequest("/login?next="+url.QueryEscape(nextPath), nil) //nolint:bodyclose // sendRequest closes the body.
		assert.Contains(t, page, `name="next" value="`+expected+`"`)
	}
	d.Restart()
	assert.Equal(t, 200, kiran.getStatusCode("/inbox", nil))
	assert.Equal(t, http.StatusSeeOther, kiran.getStatusCode("/logout", url.Values{}))
	assert.Equal(t, http.StatusSeeOther, kiran.getStatusCode("/inbox", nil))
	assert.Contains(t, kiran.submitLogin(login), "has already been used")
	kiran.signIn()
	d.AdvanceClock(authn.SessionLifetime + time.Second)
	assert.Equal(t, http.StatusSeeOther, kiran.getStatusCode("/inbox", nil))
	assert.Contains(t, kiran.submitLogin(login), "expired")
	assert.NotContains(t, d.ReadLog(), kiran.cookie.Value)
}

func TestOriginIsDerivedOnlyFromPublicURL(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	d.PublicURL = "https://parmana.example.com/gate"
	d.Restart()
	kiran := newHTTPClient(t, d, "kiran", wire.Approver)
	kiran.header = http.Header{
		"Origin": {"https://parmana.example.com"}, "X-Forwarded-Host": {"evil.example"}, "X-Forwarded-Proto": {"http"}, "Forwarded": {"host=evil.example;proto=http"},
	}
	response, page := kiran.signIn().sendRequest("/inbox", nil) //nolint:bodyclose // sendRequest closes the body.
	assert.Contains(t, page, `data-origin="https://parmana.example.com" data-rp-id="parmana.example.com" data-base="/gate"`)
	assert.NotContains(t, page, "evil")
	assert.Regexp(t, `^__Host-parmana=\w+; Path=/; Max-Age=43200; HttpOnly; Secure; SameSite=Lax$`, kiran.cookie.Raw)
	assert.Regexp(t, `^default-src 'none'; script-src 'self'; .*frame-ancestors 'none'$`, response.Header.Get("Content-Security-Policy"))
	kiran.RelyingParty = approvals.RelyingParty{Origin: "https://evil.example", RPID: "evil.example"}
	assert.Contains(t, kiran.submitLogin(kiran.signLogin()), "is enrolled for https://parmana.example.com")
}

func TestRoutesAreAuthorizedByRole(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	request := d.SubmitPending(testserver.NewExpenseRequest(t)).String()
	proposalID := d.ProposeRetirement("asha", wire.KindAgent, testserver.Agent).ID.String()
	clients := []*httpClient{newHTTPClient(t, d, "nobody", wire.Maker)}
	for _, role := range wire.BuiltInRoles {
		clients = append(clients, newHTTPClient(t, d, string(role), role).signIn())
	}
	bearerClient := &httpClient{t: t, d: d, header: http.Header{"Origin": {d.ConsoleURL}, "Authorization": {"Bearer " + d.Token}}}
	pathReplacer := strings.NewReplacer("requests/{id}", "requests/"+request, "{id}", proposalID, "{kind}", "agent", "{name}", testserver.Agent,
		"{entry}", "0", "{file}", "icon.svg", "{operation}", "freeze", "{$}", "")
	// The status codes are for an agent, an anonymous user, a maker, a checker, an approver and an auditor. Forms are empty.
	const publicStatuses = "200 200 200 200 200 200"
	const authenticatedStatuses = "303 303 200 200 200 200"
	expected := map[string]string{
		"GET /static/{file}": publicStatuses, "GET /login": publicStatuses, "POST /login/start": publicStatuses, "GET /enrol": publicStatuses,
		"POST /login":                  "401 401 401 401 401 401",
		"POST /enrol":                  "400 400 400 400 400 400",
		"GET /{$}":                     "303 303 303 303 303 303",
		"GET /inbox":                   "303 303 403 403 200 200",
		"GET /requests/{id}":           "303 303 403 403 200 200",
		"GET /proposals":               "303 303 200 200 403 200",
		"GET /proposals/{id}":          "303 303 200 200 403 200",
		"GET /proposals/{id}/history":  "303 303 200 200 403 200",
		"GET /propose":                 "303 303 200 403 403 403",
		"POST /propose":                "401 401 400 403 403 403",
		"GET /documents/{kind}":        authenticatedStatuses,
		"GET /documents/{kind}/{name}": authenticatedStatuses,
		"GET /trail":                   "303 303 403 403 403 200",
		"GET /trail/{entry}":           "303 303 403 403 403 200",
		"POST /sign/{operation}":       "401 401 200 200 200 200",
		"POST /record":                 "401 401 403 403 403 403",
		"POST /logout":                 "401 401 303 303 303 303",
	}
	for _, route := range console.ListRoutes() {
		method, path, _ := strings.Cut(pathReplacer.Replace(route), " ")
		var actual []string
		for _, client := range append([]*httpClient{bearerClient}, clients...) {
			actual = append(actual, fmt.Sprint(client.getStatusCode(path, map[string]url.Values{http.MethodPost: {}}[method])))
			if path == "/logout" && client.cookie != nil {
				client.signIn()
			}
		}
		assert.Equal(t, expected[route], strings.Join(actual, " "), route)
	}
	// The console prepares a statement for any user, and the service rejects an unauthorized signer.
	auditor := clients[4]
	d.RequireStatus("403 not_entitled", auditor.submitEnvelope(auditor.SignStatement(auditor.prepareStatement("/sign/step-up", url.Values{"id": {proposalID}}))))
	d.RequireStatus("403 not_entitled", auditor.submitEnvelope(auditor.SignStatement(auditor.prepareStatement("/sign/freeze", url.Values{}))))
}

func TestSessionIsValidOnEveryDaemon(t *testing.T) {
	first := testserver.Start(t)
	first.RequirePostgres()
	first.PublicURL = "https://parmana.example.com"
	first.Restart()
	second := first.StartPeer()
	c := newHTTPClient(t, first, "priya", wire.Approver)
	login := c.signLogin()
	c.d = second
	require.Equal(t, loginSucceeded, c.submitLogin(login))
	c.d = first
	assert.Equal(t, http.StatusOK, c.getStatusCode("/inbox", nil))
	assert.NotEqual(t, loginSucceeded, c.submitLogin(login))
	c.getStatusCode("/logout", url.Values{})
	c.d = second
	assert.NotEqual(t, http.StatusOK, c.getStatusCode("/inbox", nil))
}
