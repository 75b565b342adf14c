// Release builds an archive of both programs for each platform, and a checksum file.
//
//	go run ./release [-to DIRECTORY] [OS/ARCH ...]
//
// The version is the module version that go build derives from git: a tag such as v1.2.0, or else a pseudo-version.
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"
	"time"
)

var platforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}

// documentationPaths are the repository paths that the manual refers to. Each archive includes them.
var documentationPaths = []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "policies", "examples", "deploy", "testdata/worked-example"}

func main() {
	outputDirectory := flag.String("to", "dist", "the output `directory`")
	flag.Parse()
	if flag.NArg() > 0 {
		platforms = flag.Args()
	}
	if err := buildRelease(context.Background(), *outputDirectory); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func buildRelease(ctx context.Context, outputDirectory string) error {
	// Include only files that git tracks, so that no local keys or data are published.
	trackedFiles, err := runCommand(ctx, nil, "git", slices.Concat([]string{"ls-files", "--"}, documentationPaths, []string{":!policies/*.go"})...)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(outputDirectory, 0o755); err != nil {
		return err
	}
	var checksums []byte
	for _, platform := range platforms {
		name, archive, err := buildArchive(ctx, platform, strings.Fields(trackedFiles))
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := os.WriteFile(filepath.Join(outputDirectory, name), archive, 0o644); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), name)
		fmt.Println(filepath.Join(outputDirectory, name))
	}
	return os.WriteFile(filepath.Join(outputDirectory, "SHA256SUMS"), checksums, 0o644)
}

func runCommand(ctx context.Context, environment []string, program string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, program, args...)
	command.Env = append(os.Environ(), environment...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	return string(output), err
}

func buildArchive(ctx context.Context, platform string, paths []string) (name string, archive []byte, err error) {
	goos, goarch, _ := strings.Cut(platform, "/")
	environment := []string{"GOOS=" + goos, "GOARCH=" + goarch, "CGO_ENABLED=0"}
	directory, err := os.MkdirTemp("", "parmana-release-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(directory)
	if _, err := runCommand(ctx, environment, "go", "build", "-trimpath", "-buildvcs=true", "-ldflags=-s -w", "-o", directory, "./cmd/..."); err != nil {
		return "", nil, err
	}
	programPaths, _ := filepath.Glob(filepath.Join(directory, "parmana*"))
	buildInfo, err := buildinfo.ReadFile(programPaths[0])
	if err != nil {
		return "", nil, err
	}
	sourcePaths, err := findLicenses(ctx, environment)
	if err != nil {
		return "", nil, err
	}
	for _, trackedPath := range paths {
		sourcePaths[trackedPath] = trackedPath
	}
	for _, program := range programPaths {
		sourcePaths[filepath.Base(program)] = program
	}
	// Every file's modification time is the commit time, so that the archive is reproducible.
	var commitTime time.Time
	for _, setting := range buildInfo.Settings {
		if setting.Key == "vcs.time" {
			commitTime, _ = time.Parse(time.RFC3339, setting.Value)
		}
	}
	name = fmt.Sprintf("parmana-%s-%s-%s", buildInfo.Main.Version, goos, goarch)
	files := fstest.MapFS{}
	for archivePath, sourcePath := range sourcePaths {
		file := &fstest.MapFile{Mode: 0o644, ModTime: commitTime}
		if file.Data, err = os.ReadFile(sourcePath); err != nil {
			return "", nil, err
		}
		files[name+"/"+archivePath] = file
		if slices.Contains(programPaths, sourcePath) {
			file.Mode = 0o755
		}
		for parentDirectory := path.Dir(name + "/" + archivePath); parentDirectory != "."; parentDirectory = path.Dir(parentDirectory) {
			files[parentDirectory] = &fstest.MapFile{Mode: fs.ModeDir | 0o755, ModTime: commitTime}
		}
	}
	return encodeArchive(name, files, goos == "windows")
}

// findLicenses maps archive paths to the license and notice files of the modules that are linked into the programs.
func findLicenses(ctx context.Context, environment []string) (map[string]string, error) {
	modules, err := runCommand(ctx, environment, "go", "list", "-deps", "-f", "{{if .Standard}}go {{.Root}}{{else if not .Module.Main}}{{.Module.Path}} {{.Module.Dir}}{{end}}", "./cmd/...")
	sourcePaths := map[string]string{}
	for line := range strings.Lines(modules) {
		module, directory, _ := strings.Cut(strings.TrimSpace(line), " ")
		for _, pattern := range []string{"LICEN[CS]E*", "[Ll]icense*", "COPYING*", "NOTICE*"} {
			licensePaths, _ := filepath.Glob(filepath.Join(directory, pattern))
			for _, licensePath := range licensePaths {
				sourcePaths["licences/"+module+"/"+filepath.Base(licensePath)] = licensePath
			}
		}
	}
	return sourcePaths, err
}

func encodeArchive(name string, files fs.FS, asZip bool) (string, []byte, error) {
	var archive bytes.Buffer
	if asZip {
		zipWriter := zip.NewWriter(&archive)
		err := errors.Join(zipWriter.AddFS(files), zipWriter.Close())
		return name + ".zip", archive.Bytes(), err
	}
	gzipWriter := gzip.NewWriter(&archive)
	tarWriter := tar.NewWriter(gzipWriter)
	err := errors.Join(tarWriter.AddFS(files), tarWriter.Close(), gzipWriter.Close())
	return name + ".tar.gz", archive.Bytes(), err
}
