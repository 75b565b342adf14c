package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/wire"
)

func (a *app) newPolicyCommand() *cobra.Command {
	c := a.newKindCommand(wire.KindPolicy,
		a.newInitCommand(), a.newValidateCommand(), a.newExplainCommand(), a.newEvalCommand(), a.newPolicyTestCommand(), a.newDiffCommand(), a.newBacktestCommand(wire.KindPolicy, "policies/travel-claims/1.1.0"))
	c.PersistentPreRun = func(*cobra.Command, []string) {
		a.readEnvironment()
		cli.RaiseGCThreshold()
	}
	c.Example = `  parmanactl policy init travel-claims --limit 2500
  parmanactl policy validate policies
  parmanactl policy propose policies/expense-reimbursement/1.0.0 --reason "Pay claims"`
	return c
}

// findDocumentFiles expands paths to document files. A file is returned as is, and a directory is searched recursively for
// files named after kind, such as policy.json.
func findDocumentFiles(kind wire.DocumentKind, paths ...string) (documentPaths []string, err error) {
	name := string(kind) + ".json"
	for _, path := range paths {
		if fileInfo, _ := os.Stat(path); fileInfo == nil || !fileInfo.IsDir() {
			documentPaths = append(documentPaths, path)
			continue
		}
		previousCount := len(documentPaths)
		err := fs.WalkDir(os.DirFS(path), ".", func(relativePath string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == name {
				documentPaths = append(documentPaths, filepath.Join(path, relativePath))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if len(documentPaths) == previousCount {
			return nil, fmt.Errorf("there is no %s under %s; pass the file, or the directory that contains it", name, path)
		}
	}
	return documentPaths, nil
}

func findSingleDocumentFile(kind wire.DocumentKind, path string) (string, error) {
	paths, err := findDocumentFiles(kind, path)
	if err != nil {
		return "", err
	}
	if len(paths) > 1 {
		return "", fmt.Errorf("%s contains %d %s files; pass one, such as %s", path, len(paths), kind, filepath.Dir(paths[0]))
	}
	return paths[0], nil
}
