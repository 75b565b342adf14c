package ledger

import (
	"bytes"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/parmana/parmana/store"
)

// Upgrade raises the ledger's version by one. The entries after it have this format and these semantics.
type Upgrade struct {
	FormatVersion    int `json:"format"`
	SemanticsVersion int `json:"semantics"`
}

// NewVersionError returns the error for a ledger whose formatVersion or semanticsVersion this program does not implement.
func NewVersionError(formatVersion, semanticsVersion int) error {
	return fmt.Errorf("the ledger has format %d and semantics %d, newer than this program's %d and %d; upgrade Parmana", formatVersion, semanticsVersion, Format, Semantics)
}

// movedGenesisKey is the key in headTable of entry 0's row, once LockOutFormat1 has moved the row.
var movedGenesisKey = []byte("genesis")

// LockOutFormat1 stops programs that implement only format 1 from opening the store. Those programs read
// the version from entry 0's row and nowhere else, so the row moves, and a stub with the new version
// replaces it. The entry's bytes, the tree and every export are unchanged.
func (l *Log) LockOutFormat1(writer store.Writer, upgrade *Upgrade) error {
	genesisRow, err := l.getRow(0)
	if err != nil {
		return err
	}
	stub := fmt.Appendf(make([]byte, tlog.HashSize), `{"genesis":{"format":%d,"semantics":%d}}`, upgrade.FormatVersion, upgrade.SemanticsVersion)
	return store.ApplyWrites(writer, []store.Write{
		{Table: headTable, Key: movedGenesisKey, Value: bytes.Clone(genesisRow)},
		{Table: logTable, Key: EncodeInt64(0), Value: stub},
	})
}

// getRow returns the stored row of the entry at index, or nil.
func (l *Log) getRow(index int64) ([]byte, error) {
	if index == 0 {
		if movedRow, err := l.Get(headTable, movedGenesisKey); movedRow != nil || err != nil {
			return movedRow, err
		}
	}
	return l.Get(logTable, EncodeInt64(index))
}
