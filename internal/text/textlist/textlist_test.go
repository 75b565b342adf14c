package textlist_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/text/textlist"
)

func TestParseNamesSplitsAtEverySeparator(t *testing.T) {
	for _, input := range []string{
		"E-1, Asha Rao", "E-1;Asha Rao;", " E-1 \r\n\r\nAsha  Rao\r\n", "E-1\tAsha\u00a0Rao", "E-1，Asha Rao", "E-1، Asha Rao", `"E-1", "Asha Rao"`,
	} {
		names, err := textlist.ParseNames(input)
		require.NoError(t, err, input)
		assert.Equal(t, []string{"E-1", "Asha Rao"}, names, input)
	}
}

func TestParseNamesKeepsSingleNamesWhole(t *testing.T) {
	names, err := textlist.ParseNames(`"Rao, Asha"; O'Neil`, `CORP\asha, EMP 17`, `"E-1 E-2"`, " ,")
	require.NoError(t, err)
	assert.Equal(t, []string{"Rao, Asha", "O'Neil", `CORP\asha`, "EMP 17", "E-1 E-2"}, names)
}

func TestParseNamesRejectsAmbiguousItems(t *testing.T) {
	for input, expected := range map[string]string{
		"E-1 asha@corp.test": "one name or several", "E-1 E-2": "one name or several", "Asha <asha@corp.test>": "one name or several",
		`"Rao, Asha`: "quotation mark", "“Rao, Asha”": "quotation mark",
	} {
		_, err := textlist.ParseNames(input)
		assert.ErrorContains(t, err, expected, input)
	}
}

func TestSplitWords(t *testing.T) {
	assert.Equal(t, []string{"maker", "checker", "cfo", "owner", "auditor"}, textlist.SplitWords(" maker, checker;cfo\r\nowner", "auditor,"))
}
