package sequencer

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// reduceWakeupLatency locks the calling goroutine to a thread with a short time slice. From Linux 6.12 such
// a thread runs as soon as it wakes, with no larger CPU share and no privilege. Without it, the writer queues
// behind signature verification after each wait for the disk.
func reduceWakeupLatency() {
	runtime.LockOSThread()
	if attributes, err := unix.SchedGetAttr(0, 0); err == nil && attributes.Policy == unix.SCHED_NORMAL {
		attributes.Runtime = uint64(400 * time.Microsecond)
		_ = unix.SchedSetAttr(0, attributes, 0) // a failure affects only latency
	}
}
