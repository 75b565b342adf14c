package resources_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/search/resources"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
)

func TestFindMatchesReferenceMapAcrossSegments(t *testing.T) {
	s, err := bolt.Create(filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	defer s.Close()
	random := rand.New(rand.NewPCG(3, 3))
	expected := map[string][]int64{"never-used": nil}
	for logSize := int64(0); logSize < 14_000; {
		var batch resources.Batch
		sizeBefore := logSize
		for range 1 + random.IntN(900) {
			resourceNumber := random.IntN(3000)
			batch.Add(logSize, []string{fold.FoldName(fmt.Sprintf([]string{"C-%d", " c-%d\t"}[random.IntN(2)], resourceNumber))})
			expected[fmt.Sprint("C-", resourceNumber)] = append(expected[fmt.Sprint("C-", resourceNumber)], logSize)
			logSize++
		}
		require.NoError(t, s.Update(t.Context(), func(writer store.Writer) error { return batch.Write(writer, sizeBefore, logSize) }))
	}
	require.NoError(t, s.View(t.Context(), func(reader store.Reader) error {
		actual, err := resources.FindEntryIndexes(reader, slices.Collect(maps.Keys(expected)))
		require.Equal(t, expected, actual)
		return err
	}))
}
