package files_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/parmana/parmana/internal/files"
)

func createFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "log.key")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestAppendFollowsASymlinkAndPreservesOwnerAndMode(t *testing.T) {
	targetPath := createFile(t, "a\n")
	uid, gid := os.Getuid(), os.Getgid()
	if uid == 0 {
		uid, gid = 65532, 65533
	}
	require.NoError(t, os.Chown(targetPath, uid, gid))
	require.NoError(t, os.Chmod(targetPath, 0o640))
	linkPath := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(targetPath, linkPath))

	require.NoError(t, files.Append(linkPath, []byte("b\n")))

	assert.Equal(t, "a\nb\n", readFile(t, targetPath))
	info, err := os.Stat(targetPath)
	require.NoError(t, err)
	stat := info.Sys().(*syscall.Stat_t)
	assert.Equal(t, []int{uid, gid}, []int{int(stat.Uid), int(stat.Gid)})
	assert.Equal(t, os.FileMode(0o640), info.Mode())
}

func TestAppendPreservesAnAccessControlList(t *testing.T) {
	const aclAttributeName, noID = "system.posix_acl_access", 1<<32 - 1
	// user::rw-, user:65532:r--, group::---, mask::r--, other::---
	expected, err := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian, []struct {
		Tag, Permissions uint16
		ID               uint32
	}{{0x01, 6, noID}, {0x02, 4, 65532}, {0x04, 0, noID}, {0x10, 4, noID}, {0x20, 0, noID}})
	require.NoError(t, err)
	path := createFile(t, "a\n")
	if err := unix.Setxattr(path, aclAttributeName, expected, 0); err != nil {
		t.Skipf("the file system has no access control lists: %v", err)
	}

	require.NoError(t, files.Append(path, []byte("b\n")))

	actual := make([]byte, len(expected))
	_, err = unix.Getxattr(path, aclAttributeName, actual)
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
}

func TestAppendConvertsUTF16(t *testing.T) {
	path := createFile(t, "\xff\xfea\x00\n\x00")
	require.NoError(t, files.Append(path, []byte("b\n")))
	assert.Equal(t, "a\nb\n", readFile(t, path))
}

func TestAppendRemovesTheCopyOfAKilledProcess(t *testing.T) {
	path := createFile(t, "a\n")
	staleCopyPath := filepath.Join(filepath.Dir(path), ".log.key.tmp")
	require.NoError(t, os.WriteFile(staleCopyPath, []byte("a\ntorn"), 0o600))
	require.NoError(t, files.Append(path, []byte("b\n")))
	assert.Equal(t, "a\nb\n", readFile(t, path))
	assert.NoFileExists(t, staleCopyPath)
}

func TestConcurrentAppendsLoseNothing(t *testing.T) {
	path := createFile(t, "")
	var expected []string
	var writers sync.WaitGroup
	for i := range 20 {
		expected = append(expected, fmt.Sprint(i))
		writers.Go(func() { assert.NoError(t, files.Append(path, fmt.Appendln(nil, i))) })
	}
	writers.Wait()
	assert.ElementsMatch(t, expected, strings.Fields(readFile(t, path)))
}
