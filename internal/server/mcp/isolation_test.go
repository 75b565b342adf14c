//go:build unix

package mcp_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/server"
	"github.com/parmana/parmana/internal/server/mcp"
	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
)

// createDirectoryTree creates a directory tree, and sets ROOT/app as the working and home directory. It returns ROOT.
func createDirectoryTree(t *testing.T) string {
	rootDirectory := t.TempDir()
	for _, directory := range []string{"app/data/memory", "app/shared", "app/data-2", "other/shared data", "key store"} {
		require.NoError(t, os.MkdirAll(filepath.Join(rootDirectory, directory), 0o700))
	}
	require.NoError(t, os.WriteFile(filepath.Join(rootDirectory, "key store/log.key"), nil, 0o600))
	for linkPath, targetPath := range map[string]string{"app/data/log.key": "key store/log.key", "other/app-link": "app", "other/shared-link": "app/shared"} {
		require.NoError(t, os.Symlink(filepath.Join(rootDirectory, targetPath), filepath.Join(rootDirectory, linkPath)))
	}
	t.Chdir(filepath.Join(rootDirectory, "app"))
	t.Setenv("HOME", filepath.Join(rootDirectory, "app"))
	return rootDirectory
}

// checkServer checks a server with the given JSON fields, in which ROOT is a placeholder for rootDirectory.
func checkServer(t *testing.T, rootDirectory, fields string) error {
	if !strings.Contains(fields, `"command"`) {
		fields = `"command": "server", ` + fields
	}
	path := filepath.Join(t.TempDir(), "servers.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"mcpServers": {"files": {`+strings.ReplaceAll(fields, "ROOT", rootDirectory)+`}}}`), 0o600))
	servers, err := mcp.ReadServers(path, os.Getenv)
	require.NoError(t, err)
	return mcp.CheckIsolation(servers, []mcp.ProtectedPath{
		{Path: "data", Description: "the data directory"}, {Path: "data/log.key", Description: "the log key"}, {Path: "", Description: "the TLS key"},
	})
}

func formatScript(script string) string {
	return `"command": "/bin/sh", "args": ["-c", "` + script + `"]`
}

func TestServerThatReferencesProtectedPathIsRejected(t *testing.T) {
	rootDirectory := createDirectoryTree(t)
	for _, fields := range []string{
		`"args": ["/"]`, `"args": ["ROOT"]`, `"args": ["shared", "ROOT/app/"]`, `"args": ["ROOT/app/data"]`, `"args": ["data/log.key"]`,
		`"args": ["."]`, `"args": [".."]`, `"args": ["missing/.."]`, `"args": ["../app"], "cwd": "ROOT/other"`, `"args": [".."], "cwd": "shared"`,
		`"args": ["~"]`, `"args": ["~/data"]`, `"args": ["$HOME"]`, `"args": ["${HOME}"]`, `"args": ["~/app"], "env": {"HOME": "ROOT"}`,
		`"args": ["ROOT/other/app-link"]`, `"args": ["ROOT/other/shared-link/.."]`, `"args": ["ROOT/key store"]`, `"args": ["ROOT/app/**"]`,
		`"args": ["--root=ROOT/app"]`, `"args": ["--root=ROOT/key store"]`, `"args": ["-dROOT/app"]`, `"args": ["--roots=shared,ROOT/app"]`,
		`"args": ["file://ROOT/app"]`, `"args": ["--root=file://localhostROOT/key%20store"]`, `"args": ["{\"roots\": [\"file://ROOT/app\"]}"]`,
		`"command": "docker", "args": ["run", "-v", "ROOT/app:/projects:ro", "image"]`,
		`"command": "docker", "args": ["run", "--mount", "type=bind,src=ROOT/app,dst=/projects", "image"]`,
		`"env": {"ALLOWED_PATH": "ROOT/app"}`, `"env": {"DIRS": "ROOT/app/shared:ROOT/key store"}`, `"env": {"OPTIONS": "--quiet --root ROOT/app"}`,
		`"cwd": "data"`, `"cwd": "ROOT/other/app-link/data"`,
		formatScript(`exec server ROOT/app 2>/dev/null`), formatScript(`server 'ROOT/key store'`), formatScript(`server ROOT/key\\ store`),
		formatScript(`server ~`), formatScript(`server \"$PWD\"`), formatScript(`server $(pwd)`), formatScript(`server *`), formatScript(`server $(realpath .)`),
		formatScript(`cd ROOT/other && server ../app`), formatScript(`(cd shared); server .`), formatScript(`cd data; server`),
		formatScript(`DIR=ROOT/app server`), formatScript(`export NAME=app; server ROOT/$NAME`), formatScript(`for d in ROOT/app; do server $d; done`),
		formatScript(`bash -lc 'cd ROOT/other; server app-link'`), formatScript(`server ROOT/app 'unterminated`),
	} {
		assert.ErrorContains(t, checkServer(t, rootDirectory, fields), `server "files": `, fields)
	}
}

func TestServerWithoutProtectedPathIsAccepted(t *testing.T) {
	rootDirectory := createDirectoryTree(t)
	for _, fields := range []string{
		`"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", "ROOT/app/shared"]`,
		`"args": ["shared", "./data-2", "~/shared", "data/memory", "ROOT/other/shared data", "file://ROOT/app/shared", "", "-v"]`,
		`"args": ["--origin", "*", "--url=https://example.test/?next=/", "postgres://user:secret@db.example.test/data"]`,
		`"cwd": "ROOT"`, `"args": ["."], "cwd": "shared"`,
		`"env": {"HOME": "ROOT/app/data", "PATH": "ROOT/app:.:/usr/bin", "PYTHONPATH": ".", "TMPDIR": "ROOT", "EMPTY": ""}`,
		`"command": "env", "args": ["HOME=ROOT/app", "server"]`,
		formatScript(`cd ROOT/app && exec server shared`), formatScript(`cd shared && server .`), formatScript(`. ./env.sh; server $(pwd)/shared`),
		formatScript(`export PATH=ROOT/app:$PATH; HOME=ROOT server $(cat location)/`),
	} {
		assert.NoError(t, checkServer(t, rootDirectory, fields), fields)
	}
}

func TestStartupFailsIfServerReferencesDaemonSecrets(t *testing.T) {
	d := testserver.Start(t)
	d.Stop()
	serversPath := filepath.Join(t.TempDir(), "servers.json")
	tlsKeyPath := testserver.WriteTLSKeyPair(t)
	for directory, expected := range map[string]string{
		filepath.Dir(d.DataDir):   "which contains the data directory " + d.DataDir,
		filepath.Dir(serversPath): "which contains the servers file " + serversPath,
		filepath.Dir(tlsKeyPath):  "which contains the TLS key " + tlsKeyPath,
	} {
		require.NoError(t, os.WriteFile(serversPath, []byte(`{"mcpServers": {"files": {"command": "true", "args": ["`+directory+`"]}}}`), 0o600))
		config := server.Config{
			StorageConfig: d.StorageConfig, ListenAddress: "127.0.0.1:0", MCPServersFile: serversPath, TLSCertPath: tlsKeyPath, TLSKeyPath: tlsKeyPath, Service: service.NewDefaultConfig(slog.New(slog.DiscardHandler)),
		}
		ctx, stop := context.WithCancel(t.Context())
		err := server.Serve(ctx, config, func(string) { stop() })
		stop()
		assert.ErrorContains(t, err, `server "files": args[0] names `+directory+", "+expected)
	}
}

func TestServerInheritsNoSecretEnvironmentVariables(t *testing.T) {
	d := testserver.StartOnDisk(t)
	for _, name := range []string{"PARMANA_POSTGRES", "PARMANA_MODEL_KEY", "PARMANA_SECRET_ERP", "PGPASSWORD"} {
		t.Setenv(name, "hunter2")
	}
	outputPath := filepath.Join(t.TempDir(), "environment")
	d.MCPServersPath = filepath.Join(t.TempDir(), "servers.json")
	serverJSON := `{"command": "sh", "args": ["-c", "env > $OUTPUT.tmp; mv $OUTPUT.tmp $OUTPUT"], "env": {"OUTPUT": "` + outputPath + `"}}`
	require.NoError(t, os.WriteFile(d.MCPServersPath, []byte(`{"mcpServers": {"probe": `+serverJSON+`}}`), 0o600))
	d.Restart()
	require.EventuallyWithT(t, func(collect *assert.CollectT) { assert.FileExists(collect, outputPath) }, 10*time.Second, 10*time.Millisecond)
	environment, err := os.ReadFile(outputPath)
	require.NoError(t, err)
	assert.Contains(t, string(environment), "PATH=")
	assert.NotContains(t, string(environment), "hunter2")
}
