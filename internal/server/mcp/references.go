package mcp

import (
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// pathReference is an absolute path that a server's configuration may reference.
type pathReference struct {
	path string
	// field is the configuration field that references path, such as "args[2]".
	field              string
	isWorkingDirectory bool
}

// ambientVariables locate a process's programs and private files, not the data that it serves.
var ambientVariables = slices.Concat(inheritedVariables, []string{"PWD", "TMP", "PYTHONPATH", "NODE_PATH", "CLASSPATH", "GOPATH", "LD_LIBRARY_PATH"})

var (
	shellNamePattern  = regexp.MustCompile(`(^|[/\\])(a|ba|da|k|z)?sh(\.exe)?$`)
	scriptFlagPattern = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
	// networkURLPattern matches a single URL whose host and path are not on this machine's file system.
	networkURLPattern = regexp.MustCompile(`^(https?|wss?|postgres(ql)?|mysql|rediss?|mongodb)://[^/\s,;"'][^\s,;"']*$`)
	// shortOptionPattern matches the -d of -d/srv.
	shortOptionPattern = regexp.MustCompile(`^-[a-zA-Z]`)
	// listSeparators are in order of precedence. A space is last, because it is the most likely to be part of a path.
	listSeparators = []string{"\"'`[]{}()\n", ",;=&|?", ":", " \t"}
)

// pathFinder collects the paths that are passed to a process, and tracks its working directory and environment.
type pathFinder struct {
	directory   string
	environment map[string]string
	field       string
	references  *[]pathReference
}

// listPathReferences returns every path that the arguments, environment and working directory of server may
// reference. The server's argument syntax is unknown, so every plausible interpretation is tried.
func listPathReferences(server Server) (references []pathReference, err error) {
	finder := pathFinder{environment: server.buildEnvironment(), references: &references}
	finder.directory, err = os.Getwd()
	if err != nil {
		return nil, err
	}
	finder.changeDirectory(server.Cwd)
	for _, name := range slices.Sorted(maps.Keys(server.Env)) {
		finder.field = "env." + name
		finder.scanText(name + "=" + server.Env[name])
	}
	command := append([]string{server.Command}, server.Args...)
	for i := range server.Args {
		finder.field = fmt.Sprintf("args[%d]", i)
		finder.scanArgument(command, i+1)
	}
	return references, nil
}

// resolvePath does not clean its result, because ".." after a symbolic link is not lexical.
func (f *pathFinder) resolvePath(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return f.directory + string(filepath.Separator) + path
}

func (f *pathFinder) changeDirectory(path string) {
	f.directory = f.resolvePath(path)
	f.environment["PWD"] = f.directory
	*f.references = append(*f.references, pathReference{path: f.directory, isWorkingDirectory: true})
}

// scanArgument scans command[index], as a script if it follows a shell's -c.
func (f *pathFinder) scanArgument(command []string, index int) {
	if precedingArguments := command[:index]; slices.ContainsFunc(precedingArguments, shellNamePattern.MatchString) && scriptFlagPattern.MatchString(command[index-1]) {
		if script, err := syntax.NewParser().Parse(strings.NewReader(command[index]), ""); err == nil {
			f.scanSubshell(script.Stmts)
			return
		}
	}
	f.scanText(command[index])
}

// scanText scans text as one path, and if that does not exist, as an option, a file URL or a list.
func (f *pathFinder) scanText(text string) {
	if text == "" || networkURLPattern.MatchString(text) || f.addPath(text) {
		return
	}
	if name, value, isAssignment := strings.Cut(text, "="); isAssignment && !strings.ContainsAny(name, strings.Join(listSeparators, "")) {
		if !slices.Contains(ambientVariables, name) {
			f.scanText(value)
		}
		return
	}
	if fileURL, err := url.Parse(text); err == nil && fileURL.Scheme == "file" && f.addPath(fileURL.Path+fileURL.Opaque) {
		return
	}
	if f.addPath(shortOptionPattern.ReplaceAllString(text, "")) {
		return
	}
	for _, separators := range listSeparators {
		if strings.ContainsAny(text, separators) {
			for item := range strings.FieldsFuncSeq(text, func(character rune) bool { return strings.ContainsRune(separators, character) }) {
				f.scanText(item)
			}
			return
		}
	}
}

// addPath adds each existing path that text references, after the expansions that servers commonly apply
// themselves. It reports whether it added a path.
func (f *pathFinder) addPath(text string) (exists bool) {
	if text == "" {
		return false
	}
	if text == "~" || strings.HasPrefix(text, "~/") {
		text = "$HOME" + text[1:]
	}
	expansion := os.Expand(text, func(name string) string {
		if value, isSet := f.environment[name]; isSet {
			return value
		}
		return "$" + name
	})
	path := f.resolvePath(expansion)
	candidatePaths := []string{f.resolvePath(text), path, filepath.Clean(path)}
	if strings.Contains(expansion, "/") { // A bare * is rarely a path.
		matchingPaths, _ := filepath.Glob(path)
		candidatePaths = append(candidatePaths, matchingPaths...)
	}
	for _, candidatePath := range candidatePaths {
		if _, err := os.Stat(candidatePath); err == nil {
			*f.references = append(*f.references, pathReference{path: candidatePath, field: f.field})
			exists = true
		}
	}
	return exists
}

// scanSubshell scans statements without running them. Their assignments and cd commands do not affect f.
func (f *pathFinder) scanSubshell(statements []*syntax.Stmt) {
	subshell := *f
	subshell.environment = maps.Clone(f.environment)
	for _, statement := range statements {
		syntax.Walk(statement, subshell.scanShellNode)
	}
}

// scanShellNode reports whether syntax.Walk should visit the children of node.
func (f *pathFinder) scanShellNode(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Subshell:
		f.scanSubshell(node.Stmts)
		return false
	case *syntax.Assign:
		if node.Name == nil || node.Value == nil {
			return true
		}
		value, _ := expand.Literal(f.buildExpandConfig(), node.Value)
		f.environment[node.Name.Value] = value
		f.scanText(node.Name.Value + "=" + value)
		return false
	case *syntax.CallExpr:
		for _, assignment := range node.Assigns {
			syntax.Walk(assignment, f.scanShellNode)
		}
		command := f.expandWords(node.Args...)
		if len(command) > 1 && command[0] == "cd" {
			f.changeDirectory(command[len(command)-1])
			return false
		}
		for i := 1; i < len(command); i++ {
			f.scanArgument(command, i)
		}
		return false
	case *syntax.Word:
		for _, text := range f.expandWords(node) {
			f.scanText(text)
		}
		return false
	}
	return true
}

// expandWords omits any word that cannot be expanded.
func (f *pathFinder) expandWords(words ...*syntax.Word) (fields []string) {
	for _, word := range words {
		expansion, _ := expand.Fields(f.buildExpandConfig(), word)
		fields = append(fields, expansion...)
	}
	return fields
}

func (f *pathFinder) buildExpandConfig() *expand.Config {
	return &expand.Config{
		Env:      expand.ListEnviron(formatEnvironment(f.environment)...),
		ReadDir2: os.ReadDir,
		CmdSubst: func(output io.Writer, substitution *syntax.CmdSubst) error {
			f.scanSubshell(substitution.Stmts)
			result := "unknown-output"
			if isPwdCommand(substitution.Stmts) {
				result = f.directory
			}
			_, err := io.WriteString(output, result)
			return err
		},
	}
}

func isPwdCommand(statements []*syntax.Stmt) bool {
	if len(statements) != 1 {
		return false
	}
	call, isCall := statements[0].Cmd.(*syntax.CallExpr)
	return isCall && len(call.Args) > 0 && call.Args[0].Lit() == "pwd"
}
