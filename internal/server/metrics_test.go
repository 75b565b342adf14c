package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func TestMetricsAreServedOnlyOnTheMetricsListener(t *testing.T) {
	failingWebhook := httptest.NewServer(http.NotFoundHandler())
	defer failingWebhook.Close()
	d := startDeployment(t, func(config *service.Config) { config.Getenv = func(string) string { return failingWebhook.URL } })
	d.MetricsListenAddress = "127.0.0.1:0"
	d.Restart()
	d.ProposeAndApprove(wire.KindWebhook, testserver.EncodeJSON(t, wire.Webhook{Name: "chat", URLVariable: "PARMANA_SECRET_URL", Format: "slack", EventTypes: []wire.WebhookEventType{wire.WebhookPending}}))
	d.RequireStatus("200 approved", d.RequestDecision(newClaim(t), d.PresignApproval("asha", newClaim(t))))
	d.SubmitPending(newClaim(t))
	d.AdvanceClock(time.Hour)
	d.RequireStatus("404 not_found", d.SendRequest("GET /metrics", "", ""))

	metricsURL := regexp.MustCompile(`http://[\d.:]+/metrics`).FindString(d.ReadLog())
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, metricsURL, nil)
		response, err := http.DefaultClient.Do(request)
		require.NoError(c, err)
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		for _, line := range []string{
			`decisions_total{code="approved",outcome="approve"} 1\n`, `decisions_total{code="approval_required",outcome="pending"} 1\n`,
			`decision_duration_seconds_count 2\n`, `commit_batch_size_sum 4\n`, `ready 1\n`, `ledger_entries 11\n`, `pending_requests 1\n`,
			`oldest_pending_age_seconds 36\d\d`, `webhook_lag_seconds{webhook="chat"} 36\d\d`,
		} {
			assert.Regexp(c, "\nparmana_"+line, string(text))
		}
	}, 10*time.Second, 50*time.Millisecond)
}
