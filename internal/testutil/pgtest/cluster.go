// Package pgtest runs a temporary PostgreSQL server on the loopback interface, for tests and benchmarks.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// ErrNotInstalled is the error that Start returns if it cannot find pg_ctl.
var ErrNotInstalled = errors.New("pg_ctl was not found; install the PostgreSQL server")

// Cluster is a PostgreSQL server with default settings and a private data directory.
type Cluster struct {
	// DSN connects as a superuser.
	DSN  string
	Port int

	binaryDirectory, directory string
}

// Start creates and starts a cluster under parentDirectory, or under os.TempDir if parentDirectory is empty.
func Start(ctx context.Context, parentDirectory string) (*Cluster, error) {
	// Debian installs the server binaries outside PATH.
	candidatePaths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
	if executablePath, err := exec.LookPath("pg_ctl"); err == nil {
		candidatePaths = append(candidatePaths, executablePath)
	}
	if len(candidatePaths) == 0 {
		return nil, ErrNotInstalled
	}
	program, err := filepath.EvalSymlinks(candidatePaths[len(candidatePaths)-1])
	if err != nil {
		return nil, err
	}
	c := &Cluster{binaryDirectory: filepath.Dir(program)}
	if c.directory, err = os.MkdirTemp(parentDirectory, "parmana-postgres-"); err != nil {
		return nil, err
	}
	if err := c.initializeDataDirectory(ctx); err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.directory))
	}
	return c, nil
}

func (c *Cluster) initializeDataDirectory(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	c.Port = listener.Addr().(*net.TCPAddr).Port
	password := rand.Text()
	c.DSN = fmt.Sprintf("postgres://parmana:%s@%s/postgres?sslmode=disable", password, listener.Addr())
	if err := errors.Join(listener.Close(), os.WriteFile(filepath.Join(c.directory, "password"), []byte(password), 0o600)); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if err := exec.CommandContext(ctx, "chown", "-R", unprivilegedUser, c.directory).Run(); err != nil {
			return err
		}
	}
	if err := c.runProgram(ctx, "initdb", "-U", "parmana", "--pwfile", "password", "--auth", "scram-sha-256", "--no-sync", "--no-locale", "-E", "UTF8"); err != nil {
		return err
	}
	return c.Resume(ctx)
}

// unprivilegedUser runs the server if the caller is root, because PostgreSQL does not run as root.
const unprivilegedUser = "nobody"

func (c *Cluster) runProgram(ctx context.Context, program string, args ...string) error {
	commandLine := slices.Concat([]string{filepath.Join(c.binaryDirectory, program), "-D", "data"}, args)
	if os.Geteuid() == 0 {
		commandLine = append([]string{"runuser", "-u", unprivilegedUser, "--"}, commandLine...)
	}
	command := exec.CommandContext(ctx, commandLine[0], commandLine[1:]...)
	command.Dir = c.directory
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

// Resume starts the stopped server. Each of settings has the form name=value.
func (c *Cluster) Resume(ctx context.Context, settings ...string) error {
	settings = append(settings, "port="+strconv.Itoa(c.Port), "listen_addresses=127.0.0.1", "unix_socket_directories=")
	return c.runProgram(ctx, "pg_ctl", "start", "-w", "-l", "log", "-o", "-c "+strings.Join(settings, " -c "))
}

// Crash stops the server immediately, without a checkpoint and without flushing its buffers.
func (c *Cluster) Crash(ctx context.Context) error {
	return c.runProgram(ctx, "pg_ctl", "stop", "-m", "immediate")
}

// Remove stops the server, if it is running, and deletes its data directory.
func (c *Cluster) Remove() error {
	_ = c.Crash(context.Background())
	return os.RemoveAll(c.directory)
}

// NewSchema creates an empty schema in the database at url, and returns url with that schema as its search_path.
func NewSchema(ctx context.Context, url string) (string, error) {
	name := "parmana_" + strings.ToLower(rand.Text())
	separator := "?"
	if strings.Contains(url, "?") {
		separator = "&"
	}
	return url + separator + "search_path=" + name, ExecSQL(ctx, url, "CREATE SCHEMA "+name)
}

// ExecSQL executes sql on a new connection to dsn.
func ExecSQL(ctx context.Context, dsn, sql string) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}
