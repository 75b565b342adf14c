// Package storetest is the conformance suite for implementations of store.Store.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/parmana/parmana/store"
)

// Backend provides access to one new, empty store.
type Backend struct {
	// OpenStore returns a new handle to the store. The suite closes every handle.
	OpenStore func() (store.Store, error)
	// IsShared is true if several handles can be open concurrently, as for several daemons.
	IsShared bool
}

var (
	firstTable  = store.Table{Name: "first"}
	secondTable = store.Table{Name: "second", IsAppended: true, IsDetached: true}
)

// RunConformanceTests tests the contract of store.Store. It calls newBackend once for each subtest.
func RunConformanceTests(t *testing.T, newBackend func(*testing.T) Backend) {
	for name, test := range map[string]func(*testing.T, Backend){
		"matches a reference map":           testMatchesReferenceMap,
		"failed update rolls back":          testFailedUpdateRollsBack,
		"commits survive reopening":         testCommitSurvivesReopen,
		"transaction isolation":             testTransactionIsolation,
		"scan termination and nested reads": testScanTermination,
		"long scans":                        testLongScans,
		"large values":                      testLargeValues,
		"canceled context prevents writes":  testCanceledContext,
	} {
		t.Run(name, func(t *testing.T) { test(t, newBackend(t)) })
	}
}

func openStore(t *testing.T, backend Backend) store.Store {
	t.Helper()
	s, err := backend.OpenStore()
	requireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func putValue(ctx context.Context, s store.Store, key, value string) error {
	return s.Update(ctx, func(w store.Writer) error { return w.Put(firstTable, []byte(key), []byte(value)) })
}

func listRows(r store.Reader, table store.Table, from, to []byte) (rows []string, err error) {
	err = r.Scan(table, from, to, func(key, value []byte) error {
		rows = append(rows, string(key)+"="+string(value))
		return nil
	})
	return rows, err
}

func assertRows(t *testing.T, s store.Store, expected ...string) {
	t.Helper()
	requireNoError(t, s.View(t.Context(), func(r store.Reader) error {
		actual, err := listRows(r, firstTable, nil, nil)
		if !slices.Equal(actual, expected) {
			t.Errorf("the table contains %.40q, expected %.40q", actual, expected)
		}
		return err
	}))
}

func testMatchesReferenceMap(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	random := rand.New(rand.NewPCG(1, 2))
	model := map[store.Table]map[string]string{firstTable: {}, secondTable: {}}
	generateKey := func() []byte {
		key := make([]byte, 1+random.IntN(3))
		for i := range key {
			key[i] = "\x00Aa\x7f\x80\xff"[random.IntN(6)]
		}
		return key
	}
	compareWithModel := func(r store.Reader) error {
		for table, rows := range model {
			key, from, to := generateKey(), generateKey(), generateKey()
			if random.IntN(2) == 0 {
				if err := r.Prefetch(slices.Values([]store.Range{store.NewKeyRange(table, key), {Table: table, StartKey: from, EndKey: to}})); err != nil {
					return err
				}
			}
			value, err := r.Get(table, key)
			if expected, exists := rows[string(key)]; err != nil || string(value) != expected || (value != nil) != exists {
				return fmt.Errorf("Get(%q) = %q, expected %q: %w", key, value, expected, err)
			}
			var expected []string
			for _, key := range slices.Sorted(maps.Keys(rows)) {
				if string(from) <= key && key < string(to) {
					expected = append(expected, key+"="+rows[key])
				}
			}
			if actual, err := listRows(r, table, from, to); err != nil || !slices.Equal(actual, expected) {
				return fmt.Errorf("Scan(%q, %q) = %q, expected %q: %w", from, to, actual, expected, err)
			}
		}
		return nil
	}
	requireNoError(t, s.View(t.Context(), compareWithModel))
	for range 40 {
		requireNoError(t, s.Update(t.Context(), func(w store.Writer) error {
			for range 25 {
				write := store.Write{Table: []store.Table{firstTable, secondTable}[random.IntN(2)], Key: generateKey()}
				delete(model[write.Table], string(write.Key))
				if random.IntN(3) > 0 {
					write.Value = generateKey()
					model[write.Table][string(write.Key)] = string(write.Value)
				}
				if err := errors.Join(store.ApplyWrites(w, []store.Write{write}), compareWithModel(w)); err != nil {
					return err
				}
			}
			return nil
		}))
		requireNoError(t, s.View(t.Context(), compareWithModel))
	}
}

func testFailedUpdateRollsBack(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	errAbort := errors.New("transaction aborted")
	requireNoError(t, putValue(t.Context(), s, "existing", "1"))
	err := s.Update(t.Context(), func(w store.Writer) error {
		return errors.Join(w.Put(firstTable, []byte("new"), []byte("2")), w.Delete(firstTable, []byte("existing")), errAbort)
	})
	if !errors.Is(err, errAbort) {
		t.Errorf("Update returned %v, expected the error of its write function", err)
	}
	assertRows(t, s, "existing=1")
	requireNoError(t, putValue(t.Context(), s, "later", "3"))
	assertRows(t, s, "existing=1", "later=3")
}

func testCommitSurvivesReopen(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	requireNoError(t, putValue(t.Context(), s, "a", "1"))
	requireNoError(t, s.Close())
	if putValue(t.Context(), s, "b", "2") == nil {
		t.Error("Update succeeded on a closed store")
	}
	assertRows(t, openStore(t, backend), "a=1")
}

// testTransactionIsolation has concurrent writers increment a counter that is stored in two tables. A lost update
// causes a wrong total, and a torn snapshot causes two different values.
func testTransactionIsolation(t *testing.T, backend Backend) {
	const writerCount = 8
	const roundCount = 15
	key := []byte("count")
	s := openStore(t, backend)
	readCounter := func(r store.Reader) (int, error) {
		a, errA := r.Get(firstTable, key)
		b, errB := r.Get(secondTable, key)
		if string(a) != string(b) {
			return 0, fmt.Errorf("one snapshot contains both counter values %q and %q", a, b)
		}
		n, _ := strconv.Atoi(string(a))
		return n, errors.Join(errA, errB)
	}
	var waitGroup sync.WaitGroup
	for range writerCount {
		handle := s
		if backend.IsShared {
			handle = openStore(t, backend)
		}
		waitGroup.Go(func() {
			for range roundCount {
				var writtenCount int
				err := handle.Update(t.Context(), func(w store.Writer) (err error) {
					writtenCount, err = readCounter(w)
					writtenCount++
					nextValue := []byte(strconv.Itoa(writtenCount))
					return errors.Join(err, w.Put(firstTable, key, nextValue), w.Put(secondTable, key, nextValue))
				})
				err = errors.Join(err, s.View(t.Context(), func(r store.Reader) error {
					n, err := readCounter(r)
					if err == nil && n < writtenCount {
						return fmt.Errorf("read counter value %d after value %d was committed", n, writtenCount)
					}
					return err
				}))
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	waitGroup.Wait()
	assertRows(t, s, fmt.Sprint("count=", writerCount*roundCount))
}

func testScanTermination(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	errVisit := errors.New("visit failed")
	requireNoError(t, errors.Join(putValue(t.Context(), s, "a", "b"), putValue(t.Context(), s, "b", "c")))
	requireNoError(t, s.View(t.Context(), func(r store.Reader) error {
		var referencedValues []string
		err := r.Scan(firstTable, nil, nil, func(_, value []byte) error {
			nextValue, err := r.Get(firstTable, value)
			referencedValues = append(referencedValues, string(nextValue))
			return errors.Join(err, store.ErrStop)
		})
		if err != nil || !slices.Equal(referencedValues, []string{"c"}) {
			t.Errorf("a stopped scan read %q and returned %v", referencedValues, err)
		}
		if err := r.Scan(firstTable, nil, nil, func(_, _ []byte) error { return errVisit }); !errors.Is(err, errVisit) {
			t.Errorf("a failed scan returned %v", err)
		}
		return nil
	}))
}

func testLongScans(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	var expected []string
	formatKey := func(i int) []byte { return fmt.Appendf(nil, "%04d", i) }
	requireNoError(t, s.Update(t.Context(), func(w store.Writer) (err error) {
		for i := 0; i < 2000; i += 2 {
			err = errors.Join(err, w.Put(firstTable, formatKey(i), []byte("old")), w.Put(store.Table{Name: "first2"}, formatKey(i), []byte("other")))
		}
		return err
	}))
	requireNoError(t, s.Update(t.Context(), func(w store.Writer) (err error) {
		for i := range 2100 {
			switch {
			case i%3 == 0:
				err = errors.Join(err, w.Delete(firstTable, formatKey(i)))
			case i%5 == 0:
				err = errors.Join(err, w.Put(firstTable, formatKey(i), []byte("new")))
				expected = append(expected, string(formatKey(i))+"=new")
			case i%2 == 0 && i < 2000:
				expected = append(expected, string(formatKey(i))+"=old")
			}
		}
		actual, readErr := listRows(w, firstTable, nil, nil)
		if !slices.Equal(actual, expected) {
			t.Errorf("the writer read %d rows, expected %d", len(actual), len(expected))
		}
		return errors.Join(err, readErr)
	}))
	assertRows(t, s, expected...)
}

func testLargeValues(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	key := strings.Repeat("k", 512)
	value := strings.Repeat("0123456789abcdef", 1<<19)
	requireNoError(t, putValue(t.Context(), s, key, value))
	assertRows(t, s, key+"="+value)
	requireNoError(t, s.View(t.Context(), func(r store.Reader) error {
		err := r.Prefetch(slices.Values([]store.Range{store.NewKeyRange(firstTable, []byte(key))}))
		actual, readErr := r.Get(firstTable, []byte(key))
		if string(actual) != value {
			t.Errorf("Get returned a different value of %d bytes, expected %d bytes", len(actual), len(value))
		}
		return errors.Join(err, readErr)
	}))
	if freeBytes, err := s.GetFreeBytes(); err != nil || freeBytes == 0 {
		t.Errorf("GetFreeBytes = %d, %v", freeBytes, err)
	}
}

func testCanceledContext(t *testing.T, backend Backend) {
	s := openStore(t, backend)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := putValue(ctx, s, "a", "1"); !errors.Is(err, context.Canceled) {
		t.Errorf("Update returned %v, expected context.Canceled", err)
	}
	assertRows(t, s)
}
