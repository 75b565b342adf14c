//go:build unix

package disk

import "golang.org/x/sys/unix"

// InitialMmapSize reserves only address space. It avoids remapping pauses until the file exceeds 1 GiB.
const InitialMmapSize = 1 << 30

// GetFreeBytes returns the space that is available to this process on the file system of directory.
func GetFreeBytes(directory string) (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(directory, &stat)
	return stat.Bavail * uint64(stat.Bsize), err
}
