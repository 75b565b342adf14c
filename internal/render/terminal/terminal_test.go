package terminal_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
)

func TestLinefEscapesInvisibleCharacters(t *testing.T) {
	for text, expected := range map[string]string{
		"₹4,800 टैक्सी":       "₹4,800 टैक्सी",
		"paid\r\x1b[2K":       `paid\r\u001b[2K`,
		"\u202e008\u009b":     `\u202e008\u009b`,
		"a\u200b\u3164\u00a0": `a\u200b\u3164\u00a0`,
		"\U000e0041\ufe0f":    `\udb40\udc41\ufe0f`,
		"\x9b":                "\ufffd",
	} {
		var output strings.Builder
		terminal.Printer{Writer: &output}.Linef("%s", text)
		assert.Equal(t, expected+"\n", output.String())
	}
}

func TestPrintJSONEscapesAndRoundTrips(t *testing.T) {
	value := jsonvalue.Object(jsonvalue.NewMember("memo\u202e", jsonvalue.String("\x1b\u009b\U000e0041\n\\")))
	var output strings.Builder
	require.NoError(t, terminal.PrintJSON(terminal.Printer{Writer: &output}, value))
	assert.Regexp(t, `^[ -~\n]*$`, output.String())
	decodedValue, err := jsonvalue.Parse([]byte(output.String()))
	require.NoError(t, err)
	assert.True(t, value.Equal(decodedValue))
}

func TestAlignPreservesCellBoundaries(t *testing.T) {
	assert.Equal(t, []string{`"C-1  48"  a\tb`}, terminal.AlignColumns([][]string{{terminal.QuoteIfNeeded("C-1  48"), "a\tb"}}))
}

func TestFormatAmountGroupsThousands(t *testing.T) {
	for text, expected := range map[string]string{"100": "100", "-100000.1234": "-100,000.1234", "25e3": "25,000", "1e30": "1e+30", `"25000"`: `"25000"`} {
		value, err := jsonvalue.Parse([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, expected, terminal.FormatAmount(value))
	}
}
