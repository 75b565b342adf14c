package structured_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine/structured"
)

func FuzzParsedPathIsCanonical(f *testing.F) {
	for _, seed := range []string{"/", "/share/drafts/a.txt", "/share//./drafts/", "/share/drafts/../private", "relative"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path, err := structured.ParsePath(text)
		if err != nil {
			return
		}
		assert.NotContains(t, strings.Split(path, "/"), "..")
		reparsedValue, err := structured.ParsePath(path)
		require.NoError(t, err)
		assert.Equal(t, path, reparsedValue)
	})
}

func FuzzParsedURLIsCanonical(f *testing.F) {
	for _, seed := range []string{"https://Docs.example.test:443/a?b#c", "http://[::1]:8080", "https://a.test/%2e%2e/", "https://user@a.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		url, err := structured.ParseURL(text)
		if err != nil || len(url.String()) > structured.MaxBytes {
			return
		}
		reparsedValue, err := structured.ParseURL(url.String())
		require.NoError(t, err)
		assert.Equal(t, url, reparsedValue)
	})
}

func FuzzParsedCommandsHaveAProgram(f *testing.F) {
	for _, seed := range []string{"git status --short && ls", "a | b; 'c d'\n", "echo $(id)", "X=1", "git log @{u}..HEAD"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		commands, err := structured.ParseCommands(text)
		if err != nil {
			return
		}
		for _, command := range commands {
			assert.NotEmpty(t, command)
		}
	})
}
