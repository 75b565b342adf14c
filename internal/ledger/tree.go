package ledger

import (
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// Tree is the right edge of the Merkle tree, which is sufficient to append a leaf and to compute the root hash.
type Tree struct {
	Size int64 `json:"size"`
	// Edge contains, for each level from 0, the hash of the last complete subtree of 2^level entries.
	Edge []byte `json:"edge"`
}

// Append adds a leaf, and appends to out the hashes of the subtrees that it completes, from the leaf up.
func (t *Tree) Append(out, entry []byte) ([]byte, error) {
	completedHashes, err := tlog.StoredHashes(t.Size, entry, t)
	if err != nil {
		return nil, err
	}
	startOffset := len(out)
	for _, hash := range completedHashes {
		out = append(out, hash[:]...)
	}
	t.Edge = append(t.Edge, out[startOffset+copy(t.Edge, out[startOffset:]):]...)
	t.Size++
	return out, nil
}

// ComputeRoot returns the tree's root hash.
func (t *Tree) ComputeRoot() (tlog.Hash, error) { return tlog.TreeHash(t.Size, t) }

// ReadHashes implements tlog.HashReader for hashes on the edge.
func (t *Tree) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, _ := tlog.SplitStoredHashIndex(index)
		if level >= len(t.Edge)/tlog.HashSize {
			return nil, errCorruptLog
		}
		hashes[i] = tlog.Hash(t.Edge[level*tlog.HashSize:])
	}
	return hashes, nil
}

// countCompletedHashes returns the number of hashes that Append returns for the entry at index.
func countCompletedHashes(index int64) int { return 1 + bits.TrailingZeros64(uint64(index+1)) }
