package testserver

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/parmana/parmana/internal/server/api"
	"github.com/parmana/parmana/jsonvalue"
)

// validatingTransport fails the test if a response has a status, content type or field that the OpenAPI
// document does not describe.
type validatingTransport struct {
	t *testing.T
	*http.Transport
}

func (c validatingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	if err := loadValidator().validateResponse(request, response, body); err != nil {
		c.t.Errorf("%s %s returned status %d, which violates openapi.json: %#v\n%.1000s", request.Method, request.URL.Path, response.StatusCode, err, body)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

type responseValidator struct {
	document jsonvalue.Value
	routes   *http.ServeMux
	mutex    sync.Mutex
	compiler *jsonschema.Compiler
}

var loadValidator = sync.OnceValue(func() *responseValidator {
	c := &responseValidator{routes: http.NewServeMux(), compiler: jsonschema.NewCompiler()}
	c.compiler.AssertFormat = true
	// Clients must tolerate unknown fields, but tests must detect undocumented ones.
	strictDocument := bytes.ReplaceAll(api.OpenAPI, []byte(`"properties": `), []byte(`"unevaluatedProperties": false, "properties": `))
	var err error
	c.document, err = jsonvalue.Parse(strictDocument)
	if err == nil {
		err = c.compiler.AddResource("parmana:///openapi", bytes.NewReader(strictDocument))
	}
	if err != nil {
		panic(err)
	}
	for _, path := range c.document.Get("paths").Members() {
		for _, method := range path.Value.Members() {
			c.routes.Handle(strings.ToUpper(method.Name)+" "+path.Name, http.NotFoundHandler())
		}
	}
	return c
})

func (c *responseValidator) validateResponse(request *http.Request, response *http.Response, body []byte) error {
	pointer := jsontext.Pointer("/components/responses/NotFound")
	if _, route := c.routes.Handler(request); route != "" {
		method, path, _ := strings.Cut(route, " ")
		method = strings.ToLower(method)
		status := strconv.Itoa(response.StatusCode)
		responseSpec := c.document.Get("paths").Get(path).Get(method).Get("responses").Get(status)
		pointer = jsontext.Pointer(strings.TrimPrefix(responseSpec.Get("$ref").Text(), "#"))
		if pointer == "" {
			pointer = jsontext.Pointer("/paths").AppendToken(path).AppendToken(method).AppendToken("responses").AppendToken(status)
		}
	}
	contentType := response.Header.Get("Content-Type")
	location := url.URL{Scheme: "parmana", Path: "/openapi", Fragment: string((pointer + "/content").AppendToken(contentType) + "/schema")}
	c.mutex.Lock()
	schema, err := c.compiler.Compile(location.String())
	c.mutex.Unlock()
	if err != nil {
		return fmt.Errorf("content type %s has no schema: %w", contentType, err)
	}
	if !strings.HasSuffix(contentType, "json") {
		return schema.Validate(string(body))
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	return schema.Validate(value)
}
