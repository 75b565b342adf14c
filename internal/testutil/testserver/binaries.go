package testserver

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/jsonvalue"
)

// GetModuleRoot returns the module's root directory.
func GetModuleRoot() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// BuildBinaries compiles parmanad and parmanactl, and returns their directory.
func BuildBinaries(t *testing.T) string {
	t.Helper()
	// go test caches a result until a file that the test has read changes, so walk the source directories.
	for _, sourceDirectory := range []string{"cmd", "internal"} {
		require.NoError(t, fs.WalkDir(os.DirFS(GetModuleRoot()), sourceDirectory, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	// The tests of a package share one output directory, so that only the first test runs the linker.
	workingDirectory, err := os.Getwd()
	require.NoError(t, err)
	directory := filepath.Join(GetModuleRoot(), "dist", "test", filepath.Base(workingDirectory)) + string(filepath.Separator)
	output, err := exec.CommandContext(t.Context(), "go", "build", "-C", GetModuleRoot(), "-o", directory, "./cmd/...").CombinedOutput()
	require.NoError(t, err, string(output))
	return directory
}

// Process is a running "parmanad serve" process.
type Process struct {
	URL     string
	command *exec.Cmd
}

// StartProcess runs parmanad serve on an unused port. binaryDirectory is the result of BuildBinaries.
func StartProcess(ctx context.Context, binaryDirectory string, storage admin.StorageConfig, flags ...string) (*Process, error) {
	command := exec.CommandContext(ctx, filepath.Join(binaryDirectory, "parmanad"), append([]string{"serve", "--data", storage.DataDir, "--listen", "127.0.0.1:0"}, flags...)...)
	command.Env = append(os.Environ(), "PARMANA_POSTGRES="+storage.PostgresDSN)
	stderr, err := command.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	lines := bufio.NewReader(stderr)
	firstLine, _ := lines.ReadBytes('\n')
	for bytes.Contains(firstLine, []byte(`"level":"WARN"`)) {
		firstLine, _ = lines.ReadBytes('\n')
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	line, _ := jsonvalue.Parse(firstLine)
	p := &Process{URL: line.Get("url").Text(), command: command}
	if p.URL == "" {
		return nil, fmt.Errorf("parmanad did not start (%w): %s", p.Stop(os.Kill), firstLine)
	}
	return p, nil
}

// ID returns the process ID.
func (p *Process) ID() int { return p.command.Process.Pid }

// Signal sends signal to the process.
func (p *Process) Signal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// Stop sends a signal, and returns an error unless the process then exits with status 0.
func (p *Process) Stop(signal os.Signal) error {
	_ = p.Signal(signal)
	return p.command.Wait()
}

// RequireProgram returns the path of a program. If program is not installed, the test is skipped, or fails if CI is set.
func RequireProgram(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is not installed", program)
	}
	require.NoError(t, err)
	return path
}

// RequireNodeExamples returns the directory examples/node. If npm ci has not run there, the test is skipped,
// or fails if CI is set.
func RequireNodeExamples(t *testing.T) string {
	t.Helper()
	RequireProgram(t, "node")
	directory := filepath.Join(GetModuleRoot(), "examples", "node")
	_, err := os.Stat(filepath.Join(directory, "node_modules"))
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("npm ci has not run in examples/node")
	}
	require.NoError(t, err)
	return directory
}
