package api_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
)

func TestP7UnreadResponsesDoNotBlockOtherLargeRequests(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	// Each repeat of this request receives a 409 response with a token of over 1 MB.
	request := testserver.NewExpenseRequest(t, "Taxi", strings.Repeat("x", 900_000))
	request.Audience = "payments"
	request.Approvals = append(request.Approvals, d.PresignApproval("asha", request))
	d.RequireStatus("200 approved", d.RequestDecision(request, request.Approvals...))
	body := request.AppendJSON(nil)
	rawRequest := fmt.Sprintf("POST /v1/decisions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", d.Token, len(body), body)

	// Each connection sends until the daemon stops reading, because it is blocked on a response.
	for range 4 {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(d.URL, "http://"))
		require.NoError(t, err)
		defer connection.Close()
		for err == nil {
			require.NoError(t, connection.SetWriteDeadline(time.Now().Add(time.Second)))
			_, err = io.WriteString(connection, rawRequest)
		}
	}

	otherRequest := testserver.NewExpenseRequest(t, "Taxi", strings.Repeat("y", 100_000), "C-1042", "C-2")
	d.RequireStatus("428 approval_required", d.RequestDecision(otherRequest))
}
