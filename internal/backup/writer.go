package backup

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
)

// AppendEntries adds the entries of log that the backup lacks, as one part. It verifies them against the log's signed
// checkpoint, and fails unless the backup is a prefix of log. The caller must exclude concurrent writers.
func (b *Backup) AppendEntries(ctx context.Context, log *ledger.Log) error {
	_, firstKey, err := log.ReadGenesis()
	if err != nil {
		return err
	}
	tree, err := b.loadTree(firstKey)
	if err != nil {
		return err
	}
	checkpoint, err := ledger.VerifyCheckpoint([]byte(log.Head.Checkpoint), firstKey)
	if err != nil {
		return err
	}
	checkRoot := func() error {
		if root, err := tree.ComputeRoot(); err != nil || root != checkpoint.Hash {
			return fmt.Errorf("the ledger does not continue the %d entries in %s, as after a restore; keep that backup, and make the next one in a new directory", b.EntryCount, b.directory)
		}
		return nil
	}
	if log.Head.Size <= b.EntryCount {
		return checkRoot()
	}
	partPath := filepath.Join(b.directory, formatPartName(b.EntryCount, log.Head.Size))
	err = files.Write(partPath, func(file io.Writer) error {
		if err := writeEntries(ctx, file, log, &tree); err != nil {
			return err
		}
		if err := checkRoot(); err != nil {
			return err
		}
		if err := replaceJSONFile(b.getTreePath(tree.Size), tree); err != nil {
			return err
		}
		return replaceJSONFile(b.getCheckpointPath(tree.Size), ledger.ExportTrailer{Checkpoint: log.Head.Checkpoint})
	})
	if err != nil {
		return err
	}
	b.EntryCount = log.Head.Size
	b.partPaths = append(b.partPaths, partPath)
	return nil
}

// loadTree returns the Merkle tree of the entries in the backup, after it has verified the tree's checkpoint with
// firstKey, the log key in the genesis entry.
func (b *Backup) loadTree(firstKey string) (tree ledger.Tree, err error) {
	if b.EntryCount == 0 {
		return tree, nil
	}
	var trailer ledger.ExportTrailer
	var checkpoint ledger.Checkpoint
	err = cmp.Or(readJSONFile(b.getTreePath(b.EntryCount), &tree), readJSONFile(b.getCheckpointPath(b.EntryCount), &trailer))
	if err == nil {
		checkpoint, err = ledger.VerifyCheckpoint([]byte(trailer.Checkpoint), firstKey)
	}
	if root, _ := tree.ComputeRoot(); err == nil && (tree.Size != b.EntryCount || root != checkpoint.Hash) {
		err = errors.New("the latest .tree file does not match its checkpoint")
	}
	if err != nil {
		return tree, fmt.Errorf("the backup in %s is corrupt, or belongs to another deployment (%w); make the next backup in a new directory", b.directory, err)
	}
	return tree, nil
}

func readJSONFile[T ledger.Tree | ledger.ExportTrailer](path string, target *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return jsonvalue.Decode(text, target)
}

// replaceJSONFile writes value as one line. An interrupted backup may have left the file without its part.
func replaceJSONFile[T ledger.Tree | ledger.ExportTrailer](path string, value T) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	line, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return files.Create(path, append(line, '\n'), 0o600)
}

// writeEntries writes the entries of log from tree.Size on as export lines, and appends them to tree.
func writeEntries(ctx context.Context, file io.Writer, log *ledger.Log, tree *ledger.Tree) error {
	output := bufio.NewWriterSize(file, 1<<20)
	var hashes []byte
	for tree.Size < log.Head.Size && ctx.Err() == nil {
		text, err := log.ReadEntry(tree.Size)
		if err != nil {
			return err
		}
		if hashes, err = tree.Append(hashes[:0], text); err != nil {
			return err
		}
		_, _ = output.Write(text) // The writer retains an error, and returns it again.
		if err := output.WriteByte('\n'); err != nil {
			return err
		}
	}
	return errors.Join(ctx.Err(), output.Flush())
}
