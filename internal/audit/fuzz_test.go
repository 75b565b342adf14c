package audit_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// FuzzModifiedExportFailsVerification replaces one line of a valid export with arbitrary text. If shouldResign is
// true, it signs a new checkpoint as the operator could, and the result must contain no additional permit.
func FuzzModifiedExportFailsVerification(f *testing.F) {
	validExport, err := os.ReadFile("../../testdata/format-1/ledger.jsonl")
	require.NoError(f, err)
	keyringText, err := os.ReadFile("../../testdata/format-1/log.key")
	require.NoError(f, err)
	keys, err := ledger.ParseKeyring(string(keyringText))
	require.NoError(f, err)
	lines := strings.Split(strings.TrimSpace(string(validExport)), "\n")
	for i, line := range lines {
		f.Add(uint8(i), line, i%4 != 0)
	}
	path := filepath.Join(f.TempDir(), "ledger.jsonl")
	options := audit.Options{Deployment: jsonvalue.ComputeDigest([]byte(lines[0]))}
	verifyLines := func(lines []string) (*audit.Report, error) {
		if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
			panic(err)
		}
		export, err := audit.OpenExport(path)
		if err != nil {
			return nil, err
		}
		defer export.Close()
		// Search runs on unverified exports, so it must not panic on the same input.
		_, _ = search.FindEvents(export, wire.EventFilter{}, 0)
		return audit.VerifyLog(context.Background(), export, options)
	}
	validReport, err := verifyLines(lines)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, lineSelector uint8, line string, shouldResign bool) {
		lineIndex := int(lineSelector) % len(lines)
		mutatedLines := slices.Clone(lines)
		mutatedLines[lineIndex] = line
		if shouldResign {
			mutatedLines = mutatedLines[:min(lineIndex+1, len(lines)-1)]
			var tree ledger.Tree
			for _, entry := range mutatedLines {
				_, err := tree.Append(nil, []byte(entry))
				require.NoError(t, err)
			}
			checkpoint, err := ledger.SignCheckpoint(&tree, nil, keys[0])
			require.NoError(t, err)
			mutatedLines = append(mutatedLines, testserver.EncodeJSON(t, ledger.ExportTrailer{Checkpoint: string(checkpoint)}).String())
		}
		report, err := verifyLines(mutatedLines)
		switch {
		case err != nil:
		case shouldResign:
			require.LessOrEqual(t, report.ApprovedCount, validReport.ApprovedCount)
		case lineIndex < len(lines)-1:
			require.Equal(t, lines[lineIndex], strings.Trim(line, "\ufeff \t\r\n"))
		}
	})
}
