// Package damage corrupts files to simulate disk faults, for seeded tests.
package damage

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const pageBytes = 4096

// CorruptRandomFile calls CorruptFile for one of the files in directory that are not empty. Each file name
// extension is equally likely.
func CorruptRandomFile(t *testing.T, random *rand.Rand, directory string) (description string) {
	t.Helper()
	files, err := os.ReadDir(directory)
	require.NoError(t, err)
	var extensions []string
	pathsByExtension := map[string][]string{}
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		if info.Size() == 0 {
			continue
		}
		extension := filepath.Ext(file.Name())
		pathsByExtension[extension] = append(pathsByExtension[extension], filepath.Join(directory, file.Name()))
		if !slices.Contains(extensions, extension) {
			extensions = append(extensions, extension)
		}
	}
	paths := pathsByExtension[extensions[random.IntN(len(extensions))]]
	return CorruptFile(t, random, paths[random.IntN(len(paths))])
}

// CorruptFile flips a bit, zeroes a page or truncates the file at path, in place and before its trailing zeros. Half
// of the offsets are in the first bytes of a page, where headers and page numbers are.
func CorruptFile(t *testing.T, random *rand.Rand, path string) (description string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	usedBytes := len(bytes.TrimRight(content, "\x00"))
	offset := random.IntN(usedBytes)
	pageOffset := offset / pageBytes * pageBytes
	if random.IntN(2) == 0 {
		offset = min(pageOffset+random.IntN(96), usedBytes-1)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	switch random.IntN(6) {
	case 0:
		description = "truncated"
		err = file.Truncate(int64(offset))
	case 1:
		description = "zeroed the page"
		_, err = file.WriteAt(make([]byte, min(pageBytes, len(content)-pageOffset)), int64(pageOffset))
	default:
		bit := random.IntN(8)
		description = fmt.Sprint("flipped bit ", bit)
		_, err = file.WriteAt([]byte{content[offset] ^ 1<<bit}, int64(offset))
	}
	require.NoError(t, err)
	return fmt.Sprintf("%s at offset %d of %s", description, offset, filepath.Base(path))
}
