package sequencer

import (
	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/internal/ledger"
)

// rootCache maps a tree size to its root hash. Most statements of a batch name the same checkpoint.
type rootCache map[int64]tlog.Hash

const maxCachedRoots = 4096

// rootCachingLog is a log that caches the roots of sizes up to durableSize.
type rootCachingLog struct {
	*ledger.Log
	roots       rootCache
	durableSize int64
}

func (l *rootCachingLog) ComputeRoot(treeSize int64) (tlog.Hash, error) {
	if root, isCached := l.roots[treeSize]; isCached {
		return root, nil
	}
	root, err := l.Log.ComputeRoot(treeSize)
	if err == nil && treeSize <= l.durableSize {
		if len(l.roots) >= maxCachedRoots {
			clear(l.roots)
		}
		l.roots[treeSize] = root
	}
	return root, err
}
