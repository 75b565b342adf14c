package api

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/jsonvalue"
)

// Package testserver validates every response in every test against the same document.
func TestOpenAPIDescribesExactlyTheRoutes(t *testing.T) {
	document, err := jsonvalue.Parse(OpenAPI)
	require.NoError(t, err)
	var documentedRoutes []string
	for _, path := range document.Get("paths").Members() {
		for _, method := range path.Value.Members() {
			documentedRoutes = append(documentedRoutes, strings.ToUpper(method.Name)+" "+path.Name)
		}
	}
	s := &server{service: new(service.Service)}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(s.listRoutes())), documentedRoutes)
}
