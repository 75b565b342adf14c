package bolt_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/store/storetest"
)

func createStore(t *testing.T) (*bolt.Store, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ledger.db")
	s, err := bolt.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s, path
}

func TestConformance(t *testing.T) {
	storetest.RunConformanceTests(t, func(t *testing.T) storetest.Backend {
		s, path := createStore(t)
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
		return storetest.Backend{OpenStore: func() (store.Store, error) { return bolt.Open(path) }}
	})
}

func TestOpenAndCreateNeverReinitializeFile(t *testing.T) {
	_, lockedPath := createStore(t)
	emptyPath := filepath.Join(t.TempDir(), "empty.db")
	if err := os.WriteFile(emptyPath, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, expected := range map[string]string{lockedPath: "in use", emptyPath: "is empty", emptyPath + ".not": "no such file"} {
		if _, err := bolt.Open(path); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Open(%s) = %v, expected %q", path, err, expected)
		}
	}
	if _, err := bolt.Create(emptyPath); err == nil {
		t.Error("Create succeeded on an existing file")
	}
}
