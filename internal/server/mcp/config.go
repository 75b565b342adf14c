package mcp

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"

	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/outbound"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator"
)

// Server configures one upstream server, in the format of MCP clients' mcpServers files. Unknown fields are ignored.
type Server struct {
	Type     string            `json:"type"`
	Disabled bool              `json:"disabled"`
	Command  string            `json:"command"`
	Args     []string          `json:"args"`
	Env      map[string]string `json:"env"`
	Cwd      string            `json:"cwd"`
	URL      string            `json:"url"`
	Headers  map[string]string `json:"headers"`
}

// ReadServers reads the mcpServers file at path, and expands each ${NAME} with getenv.
func ReadServers(path string, getenv func(string) string) (map[string]Server, error) {
	text, err := files.ReadText(path)
	if err != nil {
		return nil, err
	}
	// jsonvalue.Parse runs first because it reports the position and cause of a syntax error.
	if _, err := jsonvalue.Parse([]byte(text)); err != nil {
		diagnostic := jsonvalue.ToDiagnostic(err)
		diagnostic.File = path
		return nil, diagnostic
	}
	var file struct {
		Servers map[string]Server `json:"mcpServers"`
	}
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		if typeError, ok := errors.AsType[*json.SemanticError](err); ok {
			return nil, fmt.Errorf(`%s: %q has the wrong type; args is a list of strings, and env and headers are objects with string values`, path, typeError.JSONPointer)
		}
		return nil, err
	}
	if len(file.Servers) == 0 {
		return nil, fmt.Errorf(`%s defines no server; write {"mcpServers": {"NAME": {"command": …}}}, or "url" for an HTTP server`, path)
	}
	for name, server := range file.Servers {
		if server.Disabled {
			delete(file.Servers, name)
			continue
		}
		if err := errors.Join(validator.CheckServerName(name), server.expandVariables(getenv)); err != nil {
			return nil, fmt.Errorf("%s: server %s: %w", path, hint.QuoteText(name), err)
		}
		if err := server.checkTransport(); err != nil {
			return nil, fmt.Errorf("%s: server %s: %w", path, hint.QuoteText(name), err)
		}
		file.Servers[name] = server
	}
	return file.Servers, nil
}

var variablePattern = regexp.MustCompile(`\$\{\w+\}`)

func (s *Server) expandVariables(getenv func(string) string) (err error) {
	expandText := func(text string) string {
		return variablePattern.ReplaceAllStringFunc(text, func(placeholder string) string {
			value := getenv(placeholder[2 : len(placeholder)-1])
			if value == "" {
				err = fmt.Errorf("%s is not set in the daemon's environment", placeholder)
			}
			return value
		})
	}
	s.Command = expandText(s.Command)
	s.Cwd = expandText(s.Cwd)
	s.URL = expandText(s.URL)
	for i := range s.Args {
		s.Args[i] = expandText(s.Args[i])
	}
	for _, values := range []map[string]string{s.Env, s.Headers} {
		for name, value := range values {
			values[name] = expandText(value)
		}
	}
	return err
}

func (s *Server) checkTransport() error {
	switch {
	case (s.Command == "") == (s.URL == ""):
		return errors.New(`set exactly one of "command" or "url"`)
	case s.Type == "sse":
		return errors.New("the legacy SSE transport is not supported; use the server's streamable HTTP URL, which usually ends in /mcp")
	case s.URL != "":
		return outbound.CheckURL(s.URL)
	}
	return nil
}
