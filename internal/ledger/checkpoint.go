package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// Checkpoint is the content of a signed note: a tree's size and root hash, and the log's key rotations.
type Checkpoint struct {
	tlog.Tree
	Rotations []Rotation
}

// ListReplacements returns the rotations that represent KeyReplacement entries.
func (c *Checkpoint) ListReplacements() []Rotation {
	return slices.DeleteFunc(slices.Clone(c.Rotations), func(r Rotation) bool { return !r.IsReplacement() })
}

// SignCheckpoint returns tree's size and root hash as a note signed with key, with one additional line for each of
// rotations.
func SignCheckpoint(tree *Tree, rotations []Rotation, key note.Signer) ([]byte, error) {
	root, err := tree.ComputeRoot()
	if err != nil {
		return nil, err
	}
	text := fmt.Appendf(nil, "%s\n%d\n%s\n", key.Name(), tree.Size, root)
	for _, rotation := range rotations {
		text = append(text, rotation.formatLine()...)
	}
	return note.Sign(&note.Note{Text: string(text)}, key)
}

// VerifyCheckpoint verifies signedCheckpoint against firstKey, the log key in entry 0. It does not verify key
// replacements: a caller that relies on the signature must verify each one in ListReplacements.
func VerifyCheckpoint(signedCheckpoint []byte, firstKey string) (checkpoint Checkpoint, err error) {
	verifier, err := note.NewVerifier(firstKey)
	if err != nil {
		return Checkpoint{}, fmt.Errorf("parsing the log key: %w", err)
	}
	text, _, _ := strings.Cut(string(signedCheckpoint), "\n\n")
	lines := slices.Collect(strings.Lines(text + "\n"))
	for _, line := range lines[min(3, len(lines)):] {
		var rotation Rotation
		if rotation, verifier, err = verifyRotationLine(line, verifier); err != nil {
			return Checkpoint{}, err
		}
		checkpoint.Rotations = append(checkpoint.Rotations, rotation)
	}
	verifiedNote, err := note.Open(signedCheckpoint, note.VerifierList(verifier))
	if err != nil {
		return Checkpoint{}, fmt.Errorf("the checkpoint is not signed by this ledger's key: %w", err)
	}
	if verifiedNote.Text == text+"\n" && len(lines) >= 3 && lines[0] == verifier.Name()+"\n" {
		size, sizeErr := strconv.ParseInt(strings.TrimSuffix(lines[1], "\n"), 10, 64)
		root, rootErr := tlog.ParseHash(strings.TrimSuffix(lines[2], "\n"))
		if sizeErr == nil && rootErr == nil && size > 0 {
			checkpoint.Tree = tlog.Tree{N: size, Hash: root}
			return checkpoint, nil
		}
	}
	return Checkpoint{}, errors.New("the checkpoint is signed but malformed")
}
