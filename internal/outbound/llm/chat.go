package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
)

const maxResponseBytes = 1 << 20

// chatRequest is the subset of the Chat Completions request that this package sends.
type chatRequest struct {
	Messages       []chatMessage  `json:"messages"`
	Model          string         `json:"model"`
	ResponseFormat responseFormat `json:"response_format"`
}

type chatMessage struct {
	Content string `json:"content"`
	Role    string `json:"role"`
}

type responseFormat struct {
	JSONSchema namedSchema `json:"json_schema"`
	Type       string      `json:"type"`
}

type namedSchema struct {
	Name   string     `json:"name"`
	Strict bool       `json:"strict"`
	Schema jsonSchema `json:"schema"`
}

// jsonSchema is the subset of JSON Schema that describes a model's output.
type jsonSchema struct {
	Type                 string                `json:"type"`
	Properties           map[string]jsonSchema `json:"properties,omitzero"`
	Required             []string              `json:"required,omitzero"`
	AdditionalProperties *bool                 `json:"additionalProperties,omitzero"`
}

// chatResponse is the subset of the Chat Completions response that this package reads.
type chatResponse struct {
	Choices []struct {
		Message chatMessage `json:"message"`
	} `json:"choices"`
	Usage tokenUsage `json:"usage"`
}

// tokenUsage has float64 counts so that a count encoded as 12.0 is accepted.
type tokenUsage struct {
	PromptTokenCount    float64            `json:"prompt_tokens"`
	PromptTokensDetails promptTokenDetails `json:"prompt_tokens_details"`
}

type promptTokenDetails struct {
	CachedTokenCount float64 `json:"cached_tokens"`
}

// buildObjectSchema returns the schema of an object that has all of properties and no others.
func buildObjectSchema(properties map[string]jsonSchema) jsonSchema {
	return jsonSchema{Type: "object", Properties: properties, Required: slices.Sorted(maps.Keys(properties)), AdditionalProperties: new(false)}
}

func buildChatRequest(modelName, systemPrompt, userPrompt string, outputSchema jsonSchema) chatRequest {
	return chatRequest{
		Model:          modelName,
		Messages:       []chatMessage{{Role: "system", Content: systemPrompt}, {Role: "user", Content: userPrompt}},
		ResponseFormat: responseFormat{Type: "json_schema", JSONSchema: namedSchema{Name: "verdicts", Strict: true, Schema: outputSchema}},
	}
}

// createCompletion sends payload in one POST request, without retries.
func (c *Client) createCompletion(ctx context.Context, payload chatRequest) (*chatResponse, error) {
	request, err := c.buildHTTPRequest(ctx, payload)
	if err != nil {
		return nil, errors.New("the request to the model could not be encoded")
	}
	response, err := c.httpClient.Do(request)
	if err != nil {
		return nil, c.redactError(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return nil, fmt.Errorf("the model's endpoint returned HTTP status %d", response.StatusCode)
	}
	var completion chatResponse
	body := http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	err = json.UnmarshalRead(body, &completion, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, c.redactError(err)
	}
	return &completion, nil
}

func (c *Client) buildHTTPRequest(ctx context.Context, payload chatRequest) (*http.Request, error) {
	// Models generate properties in schema order, so the order must not vary between requests.
	body, err := json.Marshal(payload, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.config.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL.Path = cmp.Or(request.URL.Path, "/")
	request.URL = request.URL.JoinPath("chat", "completions")
	request.URL.RawQuery = ""
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	if c.config.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.config.APIKey)
	}
	return request, nil
}

// redactError replaces a transport or decoding error with one that contains neither the URL nor the response.
func (c *Client) redactError(err error) error {
	networkError, isNetworkError := errors.AsType[net.Error](err)
	switch {
	case !isNetworkError:
		return errMalformedResponse
	case networkError.Timeout():
		return fmt.Errorf("the model request timed out after %s", c.config.Timeout)
	}
	return errors.New("the model's endpoint is unreachable")
}
