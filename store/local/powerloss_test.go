package local

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/internal/disk"
)

const testSectorBytes = 512

// volatileDisk tracks which contents of the log's and the manifest's files are durable. It calls onOperation after
// each write and before each sync.
type volatileDisk struct {
	durableContents map[string][]byte
	onOperation     func()
}

type volatileFile struct {
	disk.File
	disk *volatileDisk
	path string
}

func (d *volatileDisk) openFile(path string, flags int) (disk.File, error) {
	file, err := disk.OpenFile(path, flags)
	if _, isTracked := d.durableContents[path]; err == nil && !isTracked {
		d.durableContents[path] = nil
	}
	return &volatileFile{File: file, disk: d, path: path}, err
}

func (f *volatileFile) WriteAt(data []byte, offset int64) (int, error) {
	defer f.disk.onOperation()
	return f.File.WriteAt(data, offset)
}

func (f *volatileFile) SyncData() (err error) {
	f.disk.onOperation()
	f.disk.durableContents[f.path], err = os.ReadFile(f.path)
	return err
}

// writeCrashImage copies the files in directory to imageDirectory as a power loss could leave them: each file has its
// old size or its new one, and each sector that was written since the last sync has its old or its new contents.
func (d *volatileDisk) writeCrashImage(t *testing.T, random *rand.Rand, directory, imageDirectory string) {
	require.NoError(t, os.CopyFS(imageDirectory, os.DirFS(directory)))
	lossProbability := []float64{0, 0.3, 1}[random.IntN(3)]
	for _, path := range slices.Sorted(maps.Keys(d.durableContents)) {
		durableContent := d.durableContents[path]
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		imageBytes := len(content)
		if random.Float64() < lossProbability {
			imageBytes = len(durableContent)
		}
		paddedBytes := max(len(content), len(durableContent)) + testSectorBytes
		content = append(content, make([]byte, paddedBytes-len(content))...)
		durableContent = append(bytes.Clone(durableContent), make([]byte, paddedBytes-len(durableContent))...)
		for offset := 0; offset < imageBytes; offset += testSectorBytes {
			if random.Float64() < lossProbability {
				copy(content[offset:offset+testSectorBytes], durableContent[offset:])
			}
		}
		require.NoError(t, os.WriteFile(filepath.Join(imageDirectory, filepath.Base(path)), content[:imageBytes], 0o600))
	}
}

var testTables = []store.Table{{Name: "inline"}, {Name: "detached", IsDetached: true}}

// rowModel maps a table's name and a key to a value.
type rowModel map[string]string

// generateWrites returns a random transaction, and the rows after it.
func (m rowModel) generateWrites(random *rand.Rand, keyCount int) ([]store.Write, rowModel) {
	nextModel := maps.Clone(m)
	var writes []store.Write
	for range 1 + random.IntN(4) {
		write := store.Write{Table: testTables[random.IntN(2)], Key: fmt.Append(nil, random.IntN(keyCount))}
		modelKey := write.Table.Name + "/" + string(write.Key)
		delete(nextModel, modelKey)
		if random.IntN(5) > 0 {
			write.Value = bytes.Repeat(fmt.Append(nil, random.Uint32()), 1+random.IntN(120))
			nextModel[modelKey] = string(write.Value)
		}
		writes = append(writes, write)
	}
	return writes, nextModel
}

func readRows(t *testing.T, s store.Store) (rowModel, error) {
	rows := rowModel{}
	return rows, s.View(t.Context(), func(reader store.Reader) error {
		for _, table := range testTables {
			err := reader.Scan(table, nil, nil, func(key, value []byte) error {
				rows[table.Name+"/"+string(key)] = string(value)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func TestP5PowerLossAtEachWriteAndSyncLosesNoCommittedTransaction(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 5))
	simulatedDisk := &volatileDisk{durableContents: map[string][]byte{}, onOperation: func() {}}
	c := newTestConfig(t)
	c.openFile = simulatedDisk.openFile
	s, err := createStore(c)
	require.NoError(t, err)

	committedRows := rowModel{}
	attemptedRows := rowModel{}
	var imageCount, tornCount int
	simulatedDisk.onOperation = func() {
		imageConfig := newTestConfig(t)
		defer os.RemoveAll(imageConfig.directory)
		simulatedDisk.writeCrashImage(t, random, c.directory, imageConfig.directory)
		imageCount++
		var recoveredStore *Store
		var err error
		if imageCount%4 == 0 {
			recoveredStore, err = repairStore(t.Context(), imageConfig)
		} else {
			recoveredStore, err = openStore(imageConfig, (*Store).loadFiles)
		}
		require.NoError(t, err, "image %d", imageCount)
		rows, err := readRows(t, recoveredStore)
		require.NoError(t, err)
		if !maps.Equal(rows, attemptedRows) {
			require.Equal(t, committedRows, rows, "image %d", imageCount)
			tornCount++
		}
		require.NoError(t, recoveredStore.Update(t.Context(), func(w store.Writer) error { return w.Put(testTables[1], []byte("new"), []byte("row")) }))
		require.NoError(t, recoveredStore.Verify(t.Context()))
		require.NoError(t, recoveredStore.Close())
	}
	for stepIndex := range 50 {
		var writes []store.Write
		writes, attemptedRows = committedRows.generateWrites(random, 12)
		require.NoError(t, s.Update(t.Context(), func(w store.Writer) error { return store.ApplyWrites(w, writes) }))
		committedRows = attemptedRows
		switch {
		case stepIndex%20 == 19:
			require.NoError(t, s.Close())
			s, err = openStore(c, (*Store).loadFiles)
			require.NoError(t, err)
		case stepIndex%7 == 6:
			require.NoError(t, s.Scrub(t.Context()))
		case stepIndex%5 == 4:
			require.NoError(t, s.flushMemtable())
		}
	}
	require.NoError(t, s.Close())
	require.Greater(t, tornCount, 30)
	require.Greater(t, len(simulatedDisk.durableContents), 4, "the log must span several segments")
	t.Logf("%d crash images, of which %d lost an unacknowledged transaction", imageCount, tornCount)
}
