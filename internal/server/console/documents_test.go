package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// The console has no code for this kind. RegisterKind must run before any test starts a daemon.
func init() {
	validator.RegisterKind(&validator.Kind{
		Name:        "calendar",
		PluralTitle: "Calendars",
		Description: "Business days",
		NameField:   "name",
		Schema:      []byte(`{"type": "object", "required": ["name"]}`),
	})
}

func TestEveryRegisteredKindHasTabAndUploadOption(t *testing.T) {
	t.Parallel()
	maker := newHTTPClient(t, testserver.Start(t), "nisha", wire.Maker).signIn()
	_, listPage := maker.sendRequest("/documents/calendar", nil) //nolint:bodyclose // sendRequest closes the body.
	assert.Contains(t, listPage, "No calendar is active.")
	for _, kind := range validator.ListKinds() {
		assert.Contains(t, listPage, ">"+kind.PluralTitle+"</a>")
		assert.Equal(t, http.StatusOK, maker.getStatusCode("/documents/"+string(kind.Name), nil), kind.Name)
	}
	for _, path := range []string{"/documents/void", "/documents/unregistered"} {
		assert.Equal(t, http.StatusNotFound, maker.getStatusCode(path, nil), path)
	}
	_, formPage := maker.sendRequest("/propose", nil) //nolint:bodyclose // sendRequest closes the body.
	for _, kind := range validator.ListProposalKinds() {
		assert.Contains(t, formPage, ">"+string(kind)+"</option>")
	}
}
