package api_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/server/api"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestEveryRouteAuthorizesEachCallerType(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	authorizationHeaders := []string{"", "Bearer pmn_wrong", d.NewLoginHeader("stranger"), "Bearer " + d.Token}
	for _, role := range wire.BuiltInRoles {
		d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, d.NewPerson(string(role), []wire.Role{role}, string(role))))
		authorizationHeaders = append(authorizationHeaders, d.NewLoginHeader(string(role)))
	}
	pathReplacer := strings.NewReplacer("pending/{id}", "pending/"+d.SubmitPending(testserver.NewExpenseRequest(t)).String(), "{kind}", "agent", "{entries}", "1,2", "{entry}", "1", "{name}", testserver.Agent,
		"proposals/{id}", "proposals/"+d.ProposeRetirement("asha", wire.KindPerson, "meera").ID.String())
	bodiesByRoute := map[string]string{
		"POST /v1/decisions":                testserver.ExpenseRequestJSON,
		"POST /v1/previews":                 `{"agent": "expense-agent", "request": ` + testserver.ExpenseRequestJSON + `}`,
		"POST /v1/decisions/{entry}/result": `{"status": "done"}`,
		"POST /v1/turns":                    `{"playbook": "none", "session": "s", "messages": [{"role": "user", "content": "Hello"}]}`,
		"POST /v1/reviews":                  `{"session": "s", "reply": "Hello"}`,
		"POST /v1/history":                  `{"name": "expense-reimbursement"}`,
		"POST /v1/statements":               `{"statement": "{}", "sshsig": "not a signature"}`,
	}
	// The callers, in order: anonymous, an invalid token, an unenrolled key, the agent, a maker, a checker, an approver, an auditor.
	const publicStatuses = "200 200 200 200 200 200 200 200"
	const personOnlyStatuses = "401 401 401 403 200 200 200 200"
	const auditorOnlyStatuses = "401 401 401 403 403 403 403 200"
	expectedStatuses := map[string]string{
		"POST /v1/decisions":                "401 401 401 428 401 401 401 401",
		"POST /v1/decisions/{entry}/result": "401 401 401 404 401 401 401 401",
		"POST /v1/turns":                    "401 401 401 404 401 401 401 401",
		"POST /v1/reviews":                  "401 401 401 404 401 401 401 401",
		"POST /mcp":                         "401 401 401 415 401 401 401 401",
		"GET /v1/permits/{entry}":           "401 401 401 403 404 404 404 404",
		"GET /v1/upstreams":                 personOnlyStatuses,
		"GET /.well-known/jwks.json":        publicStatuses,
		"GET /v1/pending":                   "401 401 401 403 403 403 200 200",
		"GET /v1/pending/{id}":              "401 401 401 200 403 403 200 200",
		"POST /v1/previews":                 "401 401 401 403 403 403 200 200",
		"POST /v1/statements":               "403 401 401 403 403 403 403 403",
		"GET /v1/proposals":                 "401 401 401 403 200 200 403 200",
		"GET /v1/proposals/{id}":            "401 401 401 403 200 200 403 200",
		"POST /v1/history":                  "401 401 401 403 200 200 403 200",
		"GET /v1/ledger":                    auditorOnlyStatuses,
		"GET /v1/events":                    auditorOnlyStatuses,
		"GET /v1/evidence/{entries}":        auditorOnlyStatuses,
		"GET /v1/session":                   personOnlyStatuses,
		"GET /v1/status":                    personOnlyStatuses,
		"GET /v1/documents/{kind}":          personOnlyStatuses,
		"GET /v1/documents/{kind}/{name}":   personOnlyStatuses,
		"GET /v1/deployment":                publicStatuses,
		"GET /v1/schemas/{kind}":            publicStatuses,
		"GET /openapi.json":                 publicStatuses,
		"GET /healthz":                      publicStatuses,
		"GET /readyz":                       publicStatuses,
	}
	document, err := jsonvalue.Parse(api.OpenAPI)
	require.NoError(t, err)
	for _, path := range document.Get("paths").Members() {
		operation := path.Value.Members()[0]
		route := strings.ToUpper(operation.Name) + " " + path.Name
		var statuses []string
		for _, caller := range authorizationHeaders {
			statuses = append(statuses, fmt.Sprint(d.SendRequest(pathReplacer.Replace(route), caller, bodiesByRoute[route]).StatusCode))
		}
		assert.Equal(t, expectedStatuses[route], strings.Join(statuses, " "), route)
		for _, parameter := range operation.Value.Get("parameters").Items() {
			if name := parameter.Get("name").Text(); parameter.Get("in").Text() == "query" {
				assert.Equal(t, 200, d.SendRequest(pathReplacer.Replace(route)+"?"+name+"=", d.NewLoginHeader("asha"), "").StatusCode, "%s does not accept %s", route, name)
			}
		}
	}
}

func TestInvalidInputIsRejectedWithCauseAndNotRecorded(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	initialEntryCount := d.CountEntries()
	agent := "Bearer " + d.Token
	person := d.NewLoginHeader("asha")
	replaceAmount := func(text string) string { return strings.Replace(testserver.ExpenseRequestJSON, "4800", text, 1) }
	for _, c := range []struct{ route, caller, body, expectedResult, expectedDetail string }{
		{route: "POST /v1/decisions", caller: agent, body: replaceAmount(`1, "amount": 99999`), expectedResult: "400 duplicate_key", expectedDetail: `"amount" appears twice`},
		{route: "POST /v1/decisions", caller: agent, body: replaceAmount("1e999999999"), expectedResult: "400 limit_exceeded", expectedDetail: "exponent"},
		{route: "POST /v1/decisions", caller: agent, body: replaceAmount(strings.Repeat("[", 500_000)), expectedResult: "400 limit_exceeded", expectedDetail: "64 levels deep"},
		{route: "POST /v1/decisions", caller: agent, body: replaceAmount("\"\xff\""), expectedResult: "400 invalid_json", expectedDetail: "not UTF-8"},
		{route: "POST /v1/decisions", caller: agent, expectedResult: "400 invalid_json", expectedDetail: "empty"},
		{route: "POST /v1/decisions", caller: agent, body: `{"action": "a", "policyVersion": "0.9.0"}`, expectedResult: "400 unknown_field", expectedDetail: "policyVersion"},
		{route: "POST /v1/decisions", caller: agent, body: strings.Repeat(" ", wire.MaxRequestBytes+1), expectedResult: "413 too_large", expectedDetail: "1 MiB"},
		{route: "POST /v1/decisions", caller: agent, body: strings.Repeat(" ", 20<<20), expectedResult: "413 too_large", expectedDetail: "1 MiB"},
		{route: "POST /v1/statements", body: strings.Repeat(" ", 300<<10), expectedResult: "413 too_large", expectedDetail: "without a login"},
		{route: "GET /v1/decisions", caller: agent, expectedResult: "405 method_not_allowed", expectedDetail: "POST"},
		{route: "GET /v2", expectedResult: "404 not_found", expectedDetail: "openapi.json"},
		{route: "GET /v1/pending?maximum=5&agnet=x", caller: person, expectedResult: "400 unknown_field", expectedDetail: "did you mean agent?"},
		{route: "GET /v1/pending?max=5,000", caller: person, expectedResult: "400 invalid_field", expectedDetail: "not a number"},
		{route: "GET /v1/pending/" + wire.NewID().String() + "?wait=30", caller: agent, expectedResult: "400 invalid_field", expectedDetail: "with a unit"},
		{route: "GET /v1/documents/agent/%ff", caller: person, expectedResult: "404 not_found", expectedDetail: "no agent"},
		{route: "GET /v1/status", caller: "Parmana !", expectedResult: "401 unauthenticated", expectedDetail: "base64"},
	} {
		assert.Contains(t, d.RequireStatus(c.expectedResult, d.SendRequest(c.route, c.caller, c.body)).GetString("detail"), c.expectedDetail)
	}
	assert.Equal(t, initialEntryCount, d.CountEntries())
	d.RequireStatus("428 approval_required", d.SendRequest("POST /v1/decisions", agent, testserver.ExpenseRequestJSON+strings.Repeat(" ", wire.MaxRequestBytes-len(testserver.ExpenseRequestJSON))))
}

// sendRawRequests sends rawRequests, and returns the status of every response until the daemon closes the connection.
func sendRawRequests(t *testing.T, d *testserver.Deployment, rawRequests string) (statuses []int) {
	t.Helper()
	connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(d.URL, "http://"))
	require.NoError(t, err)
	defer connection.Close()
	_, err = io.WriteString(connection, rawRequests)
	require.NoError(t, err)
	require.NoError(t, connection.(*net.TCPConn).CloseWrite())
	for reader := bufio.NewReader(connection); ; {
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return statuses
		}
		require.NoError(t, response.Body.Close())
		statuses = append(statuses, response.StatusCode)
	}
}

func TestRequestFramingIsEnforced(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	requestHead := "POST /v1/decisions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer " + d.Token + "\r\n"
	encodeChunked := func(body string) string {
		return fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body)
	}
	const healthRequest = "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
	embeddedRequests := strings.Repeat(healthRequest, 1000)
	assert.Equal(t, []int{428, 200}, sendRawRequests(t, d, requestHead+encodeChunked(testserver.ExpenseRequestJSON)+healthRequest))
	assert.Equal(t, 413, sendRawRequests(t, d, requestHead+encodeChunked(strings.Repeat(" ", 2<<20)))[0])
	assert.Equal(t, []int{401}, sendRawRequests(t, d, fmt.Sprintf("POST /v1/decisions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", len(embeddedRequests), embeddedRequests)), "an unread body was parsed as requests")
	assert.Equal(t, []int{400}, sendRawRequests(t, d, requestHead+"Content-Length: 50000\r\n\r\n"+testserver.ExpenseRequestJSON+strings.Repeat(" ", 20000)), "a truncated body was decided")
	assert.Equal(t, []int{431}, sendRawRequests(t, d, requestHead+"X: "+strings.Repeat("x", 20<<10)+"\r\n\r\n"))
	assert.Equal(t, []int{400}, sendRawRequests(t, d, requestHead+"no colon\r\n\r\n"))
	assert.NotContains(t, d.ReadLog(), d.Token[4:])
}
