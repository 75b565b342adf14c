package local

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/storetest"
)

// newTestConfig returns a config with small segments, whose background tasks never run.
func newTestConfig(t *testing.T) config {
	c := newConfig(filepath.Join(t.TempDir(), "ledger"))
	c.segmentBytes = 16 << 10
	c.flushInterval = time.Hour
	c.scrubInterval = time.Hour
	return c
}

// flushingStore commits the index after every period-th transaction, so that reads merge all the layers.
type flushingStore struct {
	*Store
	flushPeriod int
}

func (s flushingStore) Update(ctx context.Context, writeFunc func(store.Writer) error) error {
	if err := s.Store.Update(ctx, writeFunc); err != nil {
		return err
	}
	s.mutex.Lock()
	isDue := s.activeMemtable.rows.Len()%s.flushPeriod == 0
	s.mutex.Unlock()
	if !isDue {
		return nil
	}
	return s.flushMemtable()
}

func TestConformance(t *testing.T) {
	for _, flushPeriod := range []int{1, 3, 1 << 30} {
		t.Run(fmt.Sprint("flush period ", flushPeriod), func(t *testing.T) {
			storetest.RunConformanceTests(t, func(t *testing.T) storetest.Backend {
				c := newTestConfig(t)
				s, err := createStore(c)
				require.NoError(t, err)
				require.NoError(t, s.Close())
				t.Cleanup(func() {
					s, err := openStore(c, (*Store).loadFiles)
					require.NoError(t, err)
					assert.NoError(t, s.Verify(context.Background()))
					assert.NoError(t, s.Close())
				})
				return storetest.Backend{OpenStore: func() (store.Store, error) {
					s, err := openStore(c, (*Store).loadFiles)
					return flushingStore{Store: s, flushPeriod: flushPeriod}, err
				}}
			})
		})
	}
}

func readAllFiles(t *testing.T, directory string) (content []byte) {
	entries, err := os.ReadDir(directory)
	require.NoError(t, err)
	for _, entry := range entries {
		fileContent, err := os.ReadFile(filepath.Join(directory, entry.Name()))
		require.NoError(t, err)
		content = append(content, fileContent...)
	}
	return content
}

func TestDeletedDetachedValueIsScrubbedAfterItsReadersFinish(t *testing.T) {
	c := newTestConfig(t)
	s, err := createStore(c)
	require.NoError(t, err)
	table := store.Table{Name: "replies", IsDetached: true}
	applyWrite := func(key string, value []byte) {
		require.NoError(t, s.Update(t.Context(), func(w store.Writer) error {
			return store.ApplyWrites(w, []store.Write{{Table: table, Key: []byte(key), Value: value}})
		}))
	}
	secret := bytes.Repeat([]byte("secret "), 300)
	applyWrite("deleted", secret)
	applyWrite("retained", []byte("public"))
	require.NoError(t, s.flushMemtable())

	scrubErrors := make(chan error)
	require.NoError(t, s.View(t.Context(), func(reader store.Reader) error {
		applyWrite("deleted", nil)
		go func() { scrubErrors <- s.Scrub(t.Context()) }()
		time.Sleep(50 * time.Millisecond)
		value, err := reader.Get(table, []byte("deleted"))
		assert.Equal(t, secret, value)
		return err
	}))
	require.NoError(t, <-scrubErrors)
	require.NoError(t, s.Close())
	assert.NotContains(t, string(readAllFiles(t, c.directory)), "secret")

	s, err = repairStore(t.Context(), c)
	require.NoError(t, err)
	var values []string
	for row, err := range s.IterateRows {
		require.NoError(t, err)
		values = append(values, string(row.Value))
	}
	assert.Equal(t, []string{"public"}, values)
	require.NoError(t, s.Close())
}

func TestPanicInAReadIsNotReportedAsCorruption(t *testing.T) {
	s, err := createStore(newTestConfig(t))
	require.NoError(t, err)
	defer s.Close()
	table := store.Table{Name: "rows"}
	require.NoError(t, s.Update(t.Context(), func(w store.Writer) error { return w.Put(table, []byte("key"), []byte("value")) }))
	require.NoError(t, s.flushMemtable())
	assert.PanicsWithValue(t, "a bug", func() {
		_ = s.View(t.Context(), func(reader store.Reader) error {
			return reader.Scan(table, nil, nil, func(_, _ []byte) error { panic("a bug") })
		})
	})
	assert.NoError(t, s.View(t.Context(), func(store.Reader) error { return nil }))
}
