package pgtest

import (
	"errors"
	"os"
	"testing"
)

// StartForTest starts a cluster and removes it when t ends. If PostgreSQL is not installed, it skips t, or
// fails t if the environment variable CI is set.
func StartForTest(t *testing.T) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), "")
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Remove(); err != nil {
			t.Error(err)
		}
	})
	return c
}
