package disk

import "golang.org/x/sys/windows"

// InitialMmapSize selects bbolt's default, because Windows extends a file to the size of its mapping.
const InitialMmapSize = 0

// GetFreeBytes returns the space that is available to this process on the file system of directory.
func GetFreeBytes(directory string) (free uint64, err error) {
	name, err := windows.UTF16PtrFromString(directory)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	return free, err
}
