package local

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/damage"
	"github.com/parmana/parmana/store"
)

var corruptionCount = flag.Int("corruptions", 40, "the number of corruptions of each kind of store")

const testKeyCount = 300

// fillStore returns an open store whose index has several levels and freed pages, and its rows.
func fillStore(t *testing.T, c config) (*Store, rowModel) {
	random := rand.New(rand.NewPCG(16, 2))
	s, err := createStore(c)
	require.NoError(t, err)
	rows := rowModel{}
	for stepIndex := range 200 {
		var writes []store.Write
		writes, rows = rows.generateWrites(random, testKeyCount)
		require.NoError(t, s.Update(t.Context(), func(w store.Writer) error { return store.ApplyWrites(w, writes) }))
		if stepIndex%10 == 9 {
			require.NoError(t, s.flushMemtable())
		}
	}
	return s, rows
}

// checkRows fails the test if a lookup or a scan of s returns anything but expectedRows. It returns a read's error.
func checkRows(t *testing.T, s *Store, expectedRows rowModel, description string) error {
	err := s.View(t.Context(), func(reader store.Reader) error {
		for i := range 2 * testKeyCount {
			table := testTables[i%2]
			value, err := reader.Get(table, fmt.Append(nil, i/2))
			if err != nil {
				return err
			}
			require.Equal(t, expectedRows[fmt.Sprint(table.Name, "/", i/2)], string(value), description)
		}
		return nil
	})
	if err != nil {
		return err
	}
	rows, err := readRows(t, s)
	if err == nil {
		require.Equal(t, expectedRows, rows, description)
	}
	return err
}

func TestP2CorruptionOfAStoppedStoreIsDetectedOrHarmless(t *testing.T) {
	closedConfig := newTestConfig(t)
	s, rows := fillStore(t, closedConfig)
	crashedDirectory := newTestConfig(t).directory
	require.NoError(t, os.CopyFS(crashedDirectory, os.DirFS(closedConfig.directory)))
	require.NoError(t, s.Close())

	random := rand.New(rand.NewPCG(16, 3))
	countsByResult := map[string]int{}
	for i := range 2 * *corruptionCount {
		c := closedConfig
		c.directory += "-copy"
		require.NoError(t, os.RemoveAll(c.directory))
		require.NoError(t, os.CopyFS(c.directory, os.DirFS([]string{closedConfig.directory, crashedDirectory}[i%2])))
		description := damage.CorruptRandomFile(t, random, c.directory)
		s, err := openStore(c, (*Store).loadFiles)
		if err == nil {
			err = errors.Join(checkRows(t, s, rows, description), s.Verify(t.Context()), s.Close())
		}
		if err == nil {
			countsByResult["harmless"]++
			continue
		}
		corruption, isCorruption := errors.AsType[*CorruptionError](err)
		require.True(t, isCorruption, "%s: %v", description, err)
		require.Equal(t, !strings.Contains(description, ".log"), corruption.IsRepairable, "%s: %v", description, err)
		s, err = repairStore(t.Context(), c)
		if !corruption.IsRepairable {
			require.ErrorContains(t, err, ".log is corrupt", description)
			countsByResult["refused"]++
			continue
		}
		require.NoError(t, err, description)
		require.NoError(t, errors.Join(checkRows(t, s, rows, description), s.Close()))
		countsByResult["repaired"]++
	}
	t.Log(countsByResult)
	require.Len(t, countsByResult, 3)
}

func TestP2CorruptionOfAnOpenIndexNeverChangesARead(t *testing.T) {
	c := newTestConfig(t)
	s, rows := fillStore(t, c)
	require.NoError(t, s.Close())
	random := rand.New(rand.NewPCG(16, 4))
	detectedCount := 0
	for range *corruptionCount {
		s, err := repairStore(t.Context(), c)
		require.NoError(t, err)
		description := damage.CorruptFile(t, random, c.getPath(indexFileName))
		if err := checkRows(t, s, rows, description); err != nil {
			require.ErrorContains(t, err, "parmanad repair", description)
			require.Error(t, s.Update(t.Context(), func(store.Writer) error { return nil }), "the store must stay stopped")
			detectedCount++
		}
		_ = s.Close()
	}
	require.Greater(t, detectedCount, *corruptionCount/3)
}

func TestP2RepairRefusesALogThatHasLostItsTail(t *testing.T) {
	for _, deletedFiles := range [][]string{{manifestFileName}, {indexFileName}, {manifestFileName, indexFileName}} {
		c := newTestConfig(t)
		s, _ := fillStore(t, c)
		require.NoError(t, s.Close())
		segmentPaths, err := filepath.Glob(c.getPath("*.log"))
		require.NoError(t, err)
		require.NoError(t, os.Truncate(segmentPaths[len(segmentPaths)-1], 0))
		for _, name := range deletedFiles {
			require.NoError(t, os.Remove(c.getPath(name)))
		}
		// The first attempt must not prevent later detection of the data loss.
		for range 2 {
			_, err = repairStore(t.Context(), c)
			require.ErrorContains(t, err, "restore the deployment", deletedFiles)
		}
	}
}
