// Package llm evaluates conversations with a language model at an OpenAI-compatible endpoint.
//
// Instructions come only from a playbook, in the system message. The conversation is JSON in the user
// message, and the output schema allows only verdicts on the given ids. That limits the effect of prompt
// injection; it does not make the verdicts correct.
//
// Errors from a model call are stored in the ledger, so they never quote the endpoint's URL or response.
package llm

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/jsonvalue"
)

// KeyVariable is the environment variable for the API key. It lacks the prefix of the secrets that a
// document may reference.
const KeyVariable = "PARMANA_MODEL_KEY"

// DefaultTimeout applies when Config.Timeout is zero.
const DefaultTimeout = 10 * time.Second

const maxConcurrentRequests = 256

var errMalformedResponse = errors.New("the model's response does not match the requested schema")

// Config identifies a model endpoint. If URL is empty, every call returns an error.
type Config struct {
	URL, APIKey string
	// ModelName, if set, overrides the model names in playbooks.
	ModelName string
	Timeout   time.Duration
}

// Client is safe for concurrent use.
type Client struct {
	config     Config
	httpClient *http.Client
	semaphore  chan struct{}
}

// New validates config and returns a client. It sends no request.
func New(config Config) (*Client, error) {
	if err := outbound.CheckURL(config.URL); err != nil && config.URL != "" {
		return nil, fmt.Errorf("--model-url: %w", err)
	}
	if config.Timeout < 0 {
		return nil, errors.New("--model-timeout must be positive, such as 10s")
	}
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	return &Client{
		config:     config,
		httpClient: outbound.NewClient(config.Timeout),
		semaphore:  make(chan struct{}, maxConcurrentRequests),
	}, nil
}

// queryModel sends input as the user message, and returns the model's output parsed as JSON.
func queryModel[Input any](ctx context.Context, c *Client, modelName, systemPrompt string, input Input, outputSchema jsonSchema) (jsonvalue.Value, error) {
	modelName = cmp.Or(c.config.ModelName, modelName)
	switch {
	case c.config.URL == "":
		return jsonvalue.Value{}, errors.New("no model endpoint is configured; pass --model-url")
	case modelName == "":
		return jsonvalue.Value{}, errors.New("no model name is configured; set models in the playbook, or pass --model")
	}
	select {
	case c.semaphore <- struct{}{}:
		defer func() { <-c.semaphore }()
	default:
		return jsonvalue.Value{}, fmt.Errorf("the limit of %d concurrent model requests is reached", maxConcurrentRequests)
	}
	encodedInput, err := json.Marshal(input)
	if err != nil {
		return jsonvalue.Value{}, errors.New("the conversation could not be encoded as JSON")
	}
	userPrompt := string(encodedInput)
	completion, err := c.createCompletion(ctx, buildChatRequest(modelName, systemPrompt, userPrompt, outputSchema))
	if err != nil {
		return jsonvalue.Value{}, err
	}
	if len(completion.Choices) != 1 {
		return jsonvalue.Value{}, errMalformedResponse
	}
	if err := checkTruncation(systemPrompt+userPrompt, completion.Usage); err != nil {
		return jsonvalue.Value{}, err
	}
	output, err := jsonvalue.Parse([]byte(completion.Choices[0].Message.Content))
	if err != nil {
		return jsonvalue.Value{}, errMalformedResponse
	}
	return output, nil
}
