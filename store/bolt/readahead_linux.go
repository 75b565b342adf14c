package bolt

import (
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// enableReadAhead overrides the MADV_RANDOM advice that bbolt sets at each remapping. Exports and searches
// read sequentially, and with a cold cache would otherwise block on a disk read for every page.
func (s *Store) enableReadAhead(tx *bbolt.Tx) {
	const alignment = 16 << 20
	startAddress := s.db.Info().Data
	if size := uintptr(tx.Size()) / alignment * alignment; s.advisedEndAddress.Swap(startAddress+size) != startAddress+size {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, startAddress, size, unix.MADV_NORMAL) // A failure affects only performance.
	}
}
