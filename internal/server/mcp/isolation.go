package mcp

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/parmana/parmana/internal/text/hint"
)

// ProtectedPath is a file or directory of the daemon that no server's configuration may reference.
type ProtectedPath struct {
	Path string
	// Description identifies Path in an error, such as "the log key".
	Description string
}

// CheckIsolation returns an error if a stdio server's configuration names one of protected, or a directory
// that contains one, or starts the server in one. An agent could then read it through that server's tools.
//
// It detects configuration errors, and does not sandbox the server's process.
func CheckIsolation(servers map[string]Server, protected []ProtectedPath) error {
	exposures := listExposures(protected)
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if servers[name].Command == "" {
			continue
		}
		references, err := listPathReferences(servers[name])
		if err != nil {
			return err
		}
		for _, reference := range references {
			if err := checkReference(reference, exposures); err != nil {
				return fmt.Errorf("server %s: %w", hint.QuoteText(name), err)
			}
		}
	}
	return nil
}

// exposure is a file or directory through which a protected path can be read.
type exposure struct {
	info          os.FileInfo
	protectedPath ProtectedPath
	// isAncestor distinguishes a directory above the protected path from that path itself.
	isAncestor bool
}

// listExposures returns each protected path that exists, and its ancestors before and after resolving symbolic links.
func listExposures(protected []ProtectedPath) (exposures []exposure) {
	for _, protectedPath := range protected {
		info, err := os.Stat(protectedPath.Path)
		if err != nil {
			continue
		}
		exposures = append(exposures, exposure{info: info, protectedPath: protectedPath})
		absolutePath, _ := filepath.Abs(protectedPath.Path)
		resolvedPath, _ := filepath.EvalSymlinks(absolutePath)
		for _, path := range []string{absolutePath, cmp.Or(resolvedPath, absolutePath)} {
			for parentDirectory := filepath.Dir(path); parentDirectory != path; path, parentDirectory = parentDirectory, filepath.Dir(parentDirectory) {
				if info, err := os.Stat(parentDirectory); err == nil {
					exposures = append(exposures, exposure{info: info, protectedPath: protectedPath, isAncestor: true})
				}
			}
		}
	}
	return exposures
}

// checkReference compares file identities, so links, mounts and letter case do not affect the result.
func checkReference(reference pathReference, exposures []exposure) error {
	info, err := os.Stat(reference.path)
	if err != nil {
		return nil //nolint:nilerr // The server runs as the same user, so it cannot open the path either.
	}
	for _, pathExposure := range exposures {
		if !os.SameFile(info, pathExposure.info) || reference.isWorkingDirectory && pathExposure.isAncestor {
			continue
		}
		protected := pathExposure.protectedPath.Description + " " + pathExposure.protectedPath.Path
		switch {
		case reference.isWorkingDirectory:
			return fmt.Errorf(`the server would run in %s, which its tools could then read; set "cwd" to another directory`, protected)
		case pathExposure.isAncestor:
			return fmt.Errorf("%s names %s, which contains %s, so the server's tools could read that path; configure a more specific directory, or move %s elsewhere",
				reference.field, filepath.Clean(reference.path), protected, pathExposure.protectedPath.Description)
		default:
			return fmt.Errorf("%s names %s, which the server's tools could then read; configure another path", reference.field, protected)
		}
	}
	return nil
}
