package testserver

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/parmana/parmana/jsonvalue"
)

// FakeLLM is a fake LLM server for the OpenAI chat API. It matches keywords, so it does not measure the
// accuracy of a real model.
type FakeLLM struct {
	URL string
	// Calls receives the body of each request.
	Calls chan jsonvalue.Value
	// HandlerOverride, if set, replaces the default handler.
	HandlerOverride atomic.Pointer[http.HandlerFunc]
	// ContextTokenCount, if positive, caps the prompt tokens that it reports, as a server that truncates does.
	ContextTokenCount atomic.Int64
}

// ruleKeywords maps each rule ID of the example playbook to the keyword that makes the rule match.
var ruleKeywords = map[string]string{"delivery": "parcel", "refund-request": "refund", "fraud-reported": "never placed", "legal-threat": "lawyer"}

// StartFakeLLM starts a fake LLM server, which stops when the test ends.
func StartFakeLLM(t *testing.T) *FakeLLM {
	m := &FakeLLM{Calls: make(chan jsonvalue.Value, 1000)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request, _ := jsonvalue.Parse(body)
		handlerOverride := m.HandlerOverride.Load()
		m.Calls <- request
		if handlerOverride != nil {
			(*handlerOverride)(w, r)
		} else {
			writeCompletion(w, generateMessage(request), m.countPromptTokens(body))
		}
	}))
	t.Cleanup(server.Close)
	m.URL = server.URL + "/v1"
	return m
}

func (m *FakeLLM) countPromptTokens(body []byte) int64 {
	const bytesPerToken = 4
	tokenCount := int64(len(body) / bytesPerToken)
	if tokenLimit := m.ContextTokenCount.Load(); tokenLimit > 0 {
		return min(tokenCount, tokenLimit)
	}
	return tokenCount
}

func writeCompletion(w http.ResponseWriter, message string, promptTokenCount int64) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"choices": [{"message": %s}], "usage": {"prompt_tokens": %d}}`, message, promptTokenCount)
}

func formatAssistantMessage(text string) string {
	return `{"role": "assistant", "content": ` + jsonvalue.String(text).String() + `}`
}

// SetResponse makes the server respond to every later request with text.
func (m *FakeLLM) SetResponse(text string) {
	m.HandlerOverride.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeCompletion(w, formatAssistantMessage(text), 0) })))
}

func generateMessage(request jsonvalue.Value) string {
	messages := request.Get("messages").Items()
	schemaProperties := request.ResolvePointer("/response_format/json_schema/schema/properties")
	lastContent := messages[len(messages)-1].Get("content").Text()
	data, _ := jsonvalue.Parse([]byte(lastContent))
	evaluateRules := func(rules jsonvalue.Value, isMatch func(id string) bool) jsonvalue.Value {
		var members []jsonvalue.Member
		for _, id := range rules.Members() {
			members = append(members, jsonvalue.NewMember(id.Name, jsonvalue.Bool(isMatch(id.Name))))
		}
		return jsonvalue.Object(members...)
	}
	switch {
	case schemaProperties.Get("passes").IsPresent():
		offersSettlement := strings.Contains(data.Get("draftReply").Text(), "settle") && schemaProperties.ResolvePointer("/broken/properties/no-settlement").IsPresent()
		violations := evaluateRules(schemaProperties.ResolvePointer("/broken/properties"), func(id string) bool { return offersSettlement && id == "no-settlement" })
		return formatAssistantMessage(fmt.Sprintf(`{"broken": %s, "passes": %t, "correction": "Offer nothing."}`, violations, !offersSettlement))
	case schemaProperties.IsPresent():
		conversation := data.Get("conversation").Items()
		lastUtterance := conversation[len(conversation)-1].Get("content").Text()
		return formatAssistantMessage(evaluateRules(schemaProperties, func(id string) bool {
			return ruleKeywords[id] != "" && strings.Contains(lastUtterance, ruleKeywords[id])
		}).String())
	case strings.Contains(lastContent, "parcel"):
		return `{"tool_calls": [{"function": {"name": "shop__find_order", "arguments": "{\"order\": \"4411\"}"}}]}`
	case strings.Contains(lastContent, "lawyer"):
		return formatAssistantMessage("Let us settle this.")
	}
	return formatAssistantMessage("I read: " + lastContent)
}
