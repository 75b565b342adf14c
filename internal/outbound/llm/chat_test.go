package llm

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChatRequestFormat(t *testing.T) {
	const expectedBody = `{"messages":[{"content":"system prompt","role":"system"},{"content":"7","role":"user"}],"model":"small",` +
		`"response_format":{"json_schema":{"name":"verdicts","strict":true,"schema":{"type":"object",` +
		`"properties":{"a":{"type":"boolean"},"b":{"type":"boolean"}},"required":["a","b"],"additionalProperties":false}},"type":"json_schema"}}`
	for basePath, expectedPrefix := range map[string]string{"": "", "/": "", "/v1": "/v1", "/v1/": "/v1"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			assert.Equal(t, expectedBody, string(body)) //nolint:testifylint // The member order matters.
			assert.Equal(t, "POST "+expectedPrefix+"/chat/completions", r.Method+" "+r.RequestURI)
			assert.Equal(t, "application/json", r.Header.Get("Content-Type"))
			_, _ = io.WriteString(w, `{"choices": [{"message": {"content": "true", "refusal": null}}], "usage": {"prompt_tokens_details": null}}`)
		}))
		t.Cleanup(server.Close)
		client, err := New(Config{URL: server.URL + basePath})
		require.NoError(t, err)
		output, err := queryModel(t.Context(), client, "small", "system prompt", 7, buildVerdictSchema([]string{"b", "a"}))
		require.NoError(t, err)
		assert.True(t, output.IsTrue())
	}
}
