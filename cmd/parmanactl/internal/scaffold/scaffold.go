// Package scaffold generates the first version of a policy with its tests, or the next version of an existing policy.
package scaffold

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"text/template"

	"golang.org/x/mod/semver"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

const (
	policyFileName = "policy.json"
	testsFileName  = "tests.json"
)

// Draft is the content of a policy version directory that has not been written yet.
type Draft struct {
	Directory string `json:"folder"`
	// SourceDirectory is the directory of the copied version, or "" for a new policy.
	SourceDirectory string `json:"from,omitzero"`

	policy, tests []byte
}

// Parameters are the template parameters of a new policy. Action defaults to the policy name.
type Parameters struct {
	Version, Action, Currency string
	Limit                     jsonvalue.Number
}

//go:embed *.tmpl
var templates embed.FS

// NewDraft returns the draft of a new policy, whose name is the base name of directory.
func NewDraft(directory string, parameters Parameters) (*Draft, error) {
	name := filepath.Base(directory)
	amountIncrement, _ := jsonvalue.ParseNumber("0.01")
	parameters.Action = cmp.Or(parameters.Action, name)
	fields := struct {
		Parameters
		Name       string
		AboveLimit jsonvalue.Number
	}{Parameters: parameters, Name: name, AboveLimit: parameters.Limit.Add(amountIncrement)}
	parsedTemplates := template.Must(template.New("").Funcs(template.FuncMap{"json": jsonvalue.String}).ParseFS(templates, "*.tmpl"))
	var policy, tests bytes.Buffer
	err := errors.Join(parsedTemplates.ExecuteTemplate(&policy, policyFileName+".tmpl", fields), parsedTemplates.ExecuteTemplate(&tests, testsFileName+".tmpl", fields))
	return &Draft{Directory: filepath.Join(directory, parameters.Version), policy: policy.Bytes(), tests: tests.Bytes()}, err
}

// FindLatestVersion returns path if it is a version directory, and otherwise its subdirectory with the highest version. It
// returns "" if there is no version.
func FindLatestVersion(path string) (latestDirectory string) {
	isVersion := func(directory string) bool {
		_, err := os.Stat(filepath.Join(directory, policyFileName))
		return err == nil
	}
	if filepath.Base(path) == policyFileName {
		path = filepath.Dir(path)
	}
	if isVersion(path) {
		return filepath.Clean(path)
	}
	directoryEntries, _ := os.ReadDir(path)
	for _, entry := range directoryEntries {
		if directory := filepath.Join(path, entry.Name()); isVersion(directory) && semver.Compare("v"+entry.Name(), "v"+filepath.Base(latestDirectory)) > 0 {
			latestDirectory = directory
		}
	}
	return latestDirectory
}

// CopyVersion returns a copy of the version in sourceDirectory with the given version, preserving its formatting. If version
// is empty, it increments the minor version.
func CopyVersion(sourceDirectory, version string) (*Draft, error) {
	path := filepath.Join(sourceDirectory, policyFileName)
	data, err := files.Read(path, wire.MaxDocumentBytes)
	if err != nil {
		return nil, err
	}
	document, report := validator.LoadDocument(wire.KindPolicy, path, data)
	if document == nil {
		return nil, &report.Errors[0]
	}
	oldVersion := document.Policy.Ref.Version
	if version == "" {
		var majorVersion, minorVersion uint64
		if _, err := fmt.Sscanf(oldVersion, "%d.%d.", &majorVersion, &minorVersion); err != nil {
			return nil, fmt.Errorf("the version %s cannot be incremented; pass --version", oldVersion)
		}
		version = fmt.Sprintf("%d.%d.0", majorVersion, minorVersion+1)
	}
	draft := &Draft{Directory: filepath.Join(sourceDirectory, "..", version), SourceDirectory: sourceDirectory}
	if absolutePath, _ := filepath.Abs(sourceDirectory); filepath.Base(absolutePath) != oldVersion {
		return nil, fmt.Errorf("%s is not in a directory named after its version; move it to %s", path, filepath.Join("policies", document.Name, oldVersion))
	}
	if draft.policy, err = replaceVersion(data, version); err != nil {
		return nil, err
	}
	if draft.tests, err = os.ReadFile(filepath.Join(sourceDirectory, testsFileName)); errors.Is(err, fs.ErrNotExist) {
		return draft, nil
	}
	return draft, err
}

func replaceVersion(data []byte, version string) ([]byte, error) {
	text, err := jsonvalue.DecodeBOM(data)
	decoder := jsontext.NewDecoder(bytes.NewReader(text))
	for err == nil && decoder.StackPointer() != "/policyVersion" {
		_, err = decoder.ReadToken()
	}
	if err != nil {
		return nil, err
	}
	oldVersion, err := decoder.ReadValue()
	endOffset := int(decoder.InputOffset())
	return slices.Concat(text[:endOffset-len(oldVersion)], jsonvalue.String(version).AppendCanonical(nil), text[endOffset:]), err
}

// ValidateFiles validates the policy, and reports diagnostics under its destination path.
func (d *Draft) ValidateFiles() validator.Report {
	_, report := validator.LoadDocument(wire.KindPolicy, filepath.Join(d.Directory, policyFileName), d.policy)
	return report
}

// WriteFiles creates the version directory, which must not exist, and its files.
func (d *Draft) WriteFiles() error {
	if err := cmp.Or(os.MkdirAll(filepath.Dir(d.Directory), 0o755), os.Mkdir(d.Directory, 0o755)); err != nil {
		return err
	}
	if err := files.Create(filepath.Join(d.Directory, policyFileName), d.policy, 0o644); err != nil || d.tests == nil {
		return err
	}
	return files.Create(filepath.Join(d.Directory, testsFileName), d.tests, 0o644)
}
