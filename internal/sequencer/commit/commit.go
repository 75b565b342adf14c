// Package commit is the one sequence by which entries reach a store: Begin, then RecordEntry for each entry, then
// SealLog. The daemon, the operator's commands and a rebuild from an export all use it, so they produce the same
// tables.
package commit

import (
	"golang.org/x/mod/sumdb/note"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search/resources"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Commit appends entries inside one store transaction.
type Commit struct {
	Log *ledger.Log
	// DurableSize is the size of the log before the transaction.
	DurableSize int64
	// State is the configuration snapshot after the entries that have been appended.
	State *statemachine.State

	writer   store.Writer
	postings resources.Batch
}

// Begin starts a commit at the end of log, which must have been opened on writer.
func Begin(writer store.Writer, log *ledger.Log) *Commit {
	return &Commit{Log: log, DurableSize: log.Head.Size, writer: writer}
}

var errEntryTooLarge = wire.Problemf(wire.CodeTooLarge, "the ledger entry would exceed 16 MiB, so nothing was recorded; send a smaller request")

// EncodeEntry appends the bytes of entry to buffer. It rejects an entry that exceeds the line limit of an export.
func EncodeEntry(buffer []byte, entry *ledger.Entry) ([]byte, error) {
	text, err := entry.AppendJSON(buffer)
	if err == nil && len(text) >= ledger.MaxEntryBytes-len("\r\n") {
		return nil, errEntryTooLarge
	}
	return text, err
}

// RecordEntry appends the entry of writeSet, whose bytes are text, and applies its writes.
func (c *Commit) RecordEntry(writeSet *statemachine.WriteSet, text []byte) error {
	entry := &writeSet.Entry
	if writeSet.State != nil {
		c.State = writeSet.State
		c.Log.Head.Revision = entry.Index
	}
	if entry.Upgrade != nil {
		if err := c.Log.LockOutFormat1(c.writer, entry.Upgrade); err != nil {
			return err
		}
	}
	if rotation := entry.GetRotation(); rotation != nil {
		c.Log.Head.Rotations = append(c.Log.Head.Rotations, *rotation)
	}
	c.postings.Add(entry.Index, writeSet.ResourceIDs)
	if err := c.Log.Append(c.writer, entry.Time, text); err != nil {
		return err
	}
	return store.ApplyWrites(c.writer, writeSet.Writes)
}

// SealLog ends the commit with a checkpoint that signer signs.
func (c *Commit) SealLog(signer note.Signer) error {
	if err := c.postings.Write(c.writer, c.DurableSize, c.Log.Head.Size); err != nil {
		return err
	}
	return c.Log.WriteSignedHead(c.writer, signer)
}
