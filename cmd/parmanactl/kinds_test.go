package main

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
)

func TestRegisteredKindHasDocumentCommands(t *testing.T) {
	kind := &validator.Kind{
		Name:        "vendor",
		PluralTitle: "Vendors",
		Description: "Approved vendors",
		NameField:   "name",
		Schema:      []byte(`{"type": "object"}`),
	}
	if validator.FindKind(kind.Name) == nil { // The registration persists across runs with -count.
		validator.RegisterKind(kind)
	}
	var stdout bytes.Buffer
	a := &app{stdout: terminal.Printer{Writer: &stdout}, stderr: terminal.Printer{Writer: io.Discard}}
	rootCommand := a.newRootCommand()

	command, _, err := rootCommand.Find([]string{"vendor"})
	require.NoError(t, err)
	assert.Equal(t, kind.Description, command.Short)
	var names []string
	for _, subcommand := range command.Commands() {
		names = append(names, subcommand.Name())
	}
	assert.Equal(t, []string{"list", "show", "propose", "retire", "schema"}, names)

	rootCommand.SetArgs([]string{"vendor", "schema"})
	require.NoError(t, rootCommand.Execute())
	assert.Equal(t, string(kind.Schema), stdout.String())
}
