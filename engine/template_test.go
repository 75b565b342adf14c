package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
)

func TestPlaceholderValueIsEscapedOrRejected(t *testing.T) {
	for subject, expected := range map[string]string{
		"C 1+2":       "C%201%2B2",
		"a/b?c=d#e&f": "a%2Fb%3Fc%3Dd%23e%26f",
		"@other.test": "%40other.test",
		"%2e%2e":      "%252e%252e",
		"{subject}":   "%7Bsubject%7D",
		"../admin?x=": "", "..": "", ".": "", `..\admin`: "", "..;": "", " ": "", "./C-1": "", "C-1/": "",
	} {
		expandedURL, err := engine.Template("https://erp.test/claims/{subject}/receipt?id={subject}").ExpandPlaceholders(func(string) jsonvalue.Value { return jsonvalue.String(subject) })
		if expected == "" {
			assert.Error(t, err, subject)
		} else {
			assert.Equal(t, "https://erp.test/claims/"+expected+"/receipt?id="+expected, expandedURL)
		}
	}
}

func TestPlaceholderInHostIsRejected(t *testing.T) {
	for _, template := range []engine.Template{
		"https://{target}/a", "https://erp.test{target}", "https://erp.test:{target}/a", "https://erp.{target}.test/", "{target}", "https://u:p@erp.test/{target}", "file:///{target}",
	} {
		assert.Error(t, template.CheckSyntax(), template)
	}
	assert.NoError(t, engine.Template("https://erp.test?id={target}").CheckSyntax())
}
