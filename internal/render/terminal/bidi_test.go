package terminal_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/render/terminal"
)

func TestLinefSeparatesValuesThatATerminalCouldSwap(t *testing.T) {
	for line, expected := range map[string][]string{
		`to=["דוד","משה"]`:            {`to=["דוד",`, `"משה"]`},
		`to={"דוד":"משה"}`:            {`to={"דוד":`, `"משה"}`},
		`to=["דוד",1,2]`:              {`to=["דוד",`, `1,2]`},
		`to=["١","٢"]`:                {`to=["١",`, `"٢"]`},
		`to=["בע\"מ, דוד","משה"]`:     {`to=["בע\"מ, דוד",`, `"משה"]`},
		`from="דוד"  to="משה"`:        {`from="דוד"  to="משה"`},
		`{"validJSON":["דוד","משה"]}`: {`{"validJSON":["דוד","משה"]}`},
	} {
		var output strings.Builder
		terminal.Printer{Writer: &output}.Linef("%s", line)
		assert.Equal(t, strings.Join(expected, "\n        ... ")+"\n", output.String())
	}
}

func TestTableSeparatesARightToLeftCellFromTheNext(t *testing.T) {
	var output strings.Builder
	terminal.Printer{Writer: &output}.PrintTable("", [][]string{{"freeze", "דוד", "2030-04-01"}})
	assert.Equal(t, "freeze  \"דוד\"\n        ... 2030-04-01\n", output.String())
}
