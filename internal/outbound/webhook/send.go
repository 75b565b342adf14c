package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/wire"
)

var httpClient = outbound.NewClient(15 * time.Second)

// minEncodedSecretLength is the base64 length of 24 bytes, the shortest key that Standard Webhooks allows.
const minEncodedSecretLength = 32

// sendMessage makes one delivery attempt. On failure, retryAfter is the value of the Retry-After header, if any.
// Errors appear in logs and status warnings, so they contain neither the URL nor the secret.
func (w *worker) sendMessage(ctx context.Context, m message) (retryAfter time.Duration, err error) {
	request, err := w.buildRequest(ctx, m)
	if err != nil {
		return 0, err
	}
	response, err := httpClient.Do(request)
	if urlError, ok := errors.AsType[*url.Error](err); ok {
		if dnsError, ok := errors.AsType[*net.DNSError](err); ok {
			return 0, errors.New(dnsError.Err)
		}
		return 0, urlError.Err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // Draining the body allows connection reuse.
	if response.StatusCode/100 == 2 {
		return 0, nil
	}
	retryAfterSeconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return time.Duration(retryAfterSeconds) * time.Second, fmt.Errorf("the receiver returned HTTP status %d", response.StatusCode)
}

func (w *worker) buildRequest(ctx context.Context, m message) (*http.Request, error) {
	environmentURL, urlErr := w.readEnvironmentVariable(w.webhook.URLVariable)
	secret, secretErr := w.readEnvironmentVariable(w.webhook.SecretVariable)
	targetURL := cmp.Or(w.webhook.URL, environmentURL)
	if err := cmp.Or(urlErr, secretErr, outbound.CheckURL(targetURL)); err != nil {
		return nil, err
	}
	body, err := json.Marshal(m.WebhookEvent)
	if w.webhook.Format == wire.FormatSlack {
		body, err = json.Marshal(buildSlackMessage(m.WebhookEvent))
	}
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, targetURL, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the webhook's URL cannot be parsed; check url, or the variable that urlFrom names")
	}
	now := time.Now()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", m.id)
	request.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
	if secret == "" {
		return request, nil
	}
	signer, err := standard.NewWebhook(secret)
	if err != nil || len(strings.TrimPrefix(secret, "whsec_")) < minEncodedSecretLength {
		return nil, fmt.Errorf("%s must be whsec_ followed by at least 24 random bytes in base64", w.webhook.SecretVariable)
	}
	signature, err := signer.Sign(m.id, now, body)
	request.Header.Set("Webhook-Signature", signature)
	return request, err
}

// readEnvironmentVariable returns the trimmed value of the variable name, or "" if name is empty.
func (w *worker) readEnvironmentVariable(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	if value := strings.TrimSpace(w.Getenv(name)); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("%s is not set in the daemon's environment", name)
}
