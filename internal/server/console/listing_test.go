package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestP7PageEndsAfterARequestWithManyValues(t *testing.T) {
	d := testserver.Start(t)
	c := newHTTPClient(t, d, "lister", wire.BuiltInRoles...).signIn()
	smallItems := "[" + strings.Repeat("[0],", wire.MaxRequestBytes/4-256) + "0]"
	for requestIndex := range 2 {
		body := strings.NewReplacer("C-1042", fmt.Sprint("CLAIM-", requestIndex), `"Taxi"`, smallItems).Replace(testserver.ExpenseRequestJSON)
		d.RequireStatus("428 approval_required", d.SendRequest("POST /v1/decisions", "Bearer "+d.Token, body))
	}
	_, inboxPage := c.sendRequest("/inbox", nil) //nolint:bodyclose // sendRequest closes the body.
	assert.Equal(t, 1, strings.Count(inboxPage, `<td class="resource">`))
	assert.Equal(t, 1, strings.Count(inboxPage, "Newer requests"), "the inbox links to its next page")

	eventPage := d.RequireStatus("200", d.SendGet("/v1/events?type=decision")).Body
	assert.Equal(t, 1, len(eventPage.Get("items").Items())) //nolint:testifylint // assert.Len would print the items.
	assert.NotEmpty(t, eventPage.Get("next").Text())

	_, auditPage := c.sendRequest("/trail", nil) //nolint:bodyclose // sendRequest closes the body.
	assert.Less(t, len(auditPage), 100<<10, "the console's audit log prints no parameters")
	assert.Contains(t, auditPage, "CLAIM-0")
	assert.Contains(t, auditPage, "CLAIM-1")
}
