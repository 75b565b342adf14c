// Package backup reads and extends an incremental backup: a directory of immutable parts that together are an export.
//
// The part FIRST-END.jsonl contains the export lines of the entries from FIRST up to END, and END.checkpoint contains
// the export's last line for a ledger of END entries. END.tree contains the right edge of that ledger's Merkle tree, which
// the next backup extends. A part appears atomically and after both, so an interrupted backup leaves the previous one
// complete.
package backup

import (
	"fmt"
	"os"
	"path/filepath"
)

const partNameFormat = "%012d-%012d.jsonl"

func formatPartName(firstIndex, endIndex int64) string {
	return fmt.Sprintf(partNameFormat, firstIndex, endIndex)
}

func formatCheckpointName(entryCount int64) string {
	return fmt.Sprintf("%012d.checkpoint", entryCount)
}

// Backup is the contents of a backup directory at one time.
type Backup struct {
	// EntryCount is 0 if the directory contains no backup.
	EntryCount int64
	directory  string
	partPaths  []string
}

// Load lists the parts in directory, and returns an error if one is missing. It ignores other files.
func Load(directory string) (*Backup, error) {
	files, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	b := &Backup{directory: directory}
	for _, file := range files {
		var firstIndex, endIndex int64
		if _, err := fmt.Sscanf(file.Name(), partNameFormat, &firstIndex, &endIndex); err != nil || file.Name() != formatPartName(firstIndex, endIndex) {
			continue
		}
		if firstIndex != b.EntryCount {
			return nil, fmt.Errorf("the backup in %s has no part that starts at entry %d, or has two parts that overlap; copy the directory again, or make a backup in a new directory", directory, min(firstIndex, b.EntryCount))
		}
		b.EntryCount = endIndex
		b.partPaths = append(b.partPaths, filepath.Join(directory, file.Name()))
	}
	return b, nil
}

// ContainsBackup reports whether directory contains a checkpoint file of a backup.
func ContainsBackup(directory string) bool {
	files, _ := os.ReadDir(directory)
	for _, file := range files {
		var entryCount int64
		if _, err := fmt.Sscanf(file.Name(), "%d", &entryCount); err == nil && file.Name() == formatCheckpointName(entryCount) {
			return true
		}
	}
	return false
}

func (b *Backup) getCheckpointPath(entryCount int64) string {
	return filepath.Join(b.directory, formatCheckpointName(entryCount))
}

func (b *Backup) getTreePath(entryCount int64) string {
	return filepath.Join(b.directory, fmt.Sprintf("%012d.tree", entryCount))
}
