package jsonvalue_test

import (
	"encoding/json/jsontext"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/jsonvalue"
)

func mustParse(t *testing.T, text string) jsonvalue.Value {
	t.Helper()
	value, err := jsonvalue.Parse([]byte(text))
	require.NoError(t, err, text)
	return value
}

func TestCanonicalForm(t *testing.T) {
	for input, expected := range map[string]string{
		`[4800, 4800.0, 4.8e3, 48000E-1]`:      `[4800,4800,4800,4800]`,
		`[-0, 0.000, 0e400]`:                   `[0,0,0]`,
		`9007199254740993`:                     `9007199254740993`,
		`25000.0000000000000001`:               `25000.0000000000000001`,
		`[1e20, 1e21, 1e-6, 1e-7, -1.50e300]`:  `[100000000000000000000,1e+21,0.000001,1e-7,-1.5e+300]`,
		`"\u0041\/\u000a\u001f\u20b9"`:         `"A/\n\u001f₹"`,
		`{"b": {}, "a": [null, true], "B": 1}`: `{"B":1,"a":[null,true],"b":{}}`,
		`{"\ufb33": 1, "\ud83d\ude00": 2}`:     "{\"😀\":2,\"\ufb33\":1}",
	} {
		assert.Equal(t, expected, mustParse(t, input).String(), input)
	}
}

// For numbers that a float64 represents without loss, the canonical form equals RFC 8785.
func TestCanonicalFormMatchesRFC8785(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	names := []rune("aZé\u0000\u007f\ue000\uffff😀𐀀")
	for range 2000 {
		text := jsontext.Value(fmt.Sprintf(`{%s: %de%d, %s: [-0.%d]}`,
			jsonvalue.String("x"+string(names[random.IntN(len(names))])), random.Int64N(1e12), random.IntN(80)-40,
			jsonvalue.String("x"+string(names[random.IntN(len(names))])+"y"), 1+random.IntN(1e6)))
		actual := mustParse(t, string(text)).String()
		require.NoError(t, text.Canonicalize())
		require.Equal(t, string(text), actual)
	}
}

func TestNumberArithmeticMatchesBigRat(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	generateNumber := func() (jsonvalue.Number, *big.Rat) {
		text := fmt.Sprintf("%d.%03de%d", random.IntN(41)-20, random.IntN(4)*250, random.IntN(7)-3)
		rationalValue, _ := new(big.Rat).SetString(text)
		return mustParse(t, text).Number(), rationalValue
	}
	for range 5000 {
		a, rationalA := generateNumber()
		b, rationalB := generateNumber()
		require.Equal(t, rationalA.Cmp(rationalB), a.Compare(b), "%s against %s", a, b)
		require.Equal(t, rationalA.Cmp(rationalB) == 0, a == b, "%s == %s", a, b)
		sum, _ := new(big.Rat).SetString(a.Add(b).String())
		require.Zero(t, sum.Cmp(rationalA.Add(rationalA, rationalB)), "%s + %s", a, b)
	}
	assert.Equal(t, 1, mustParse(t, "9007199254740993").Number().Compare(mustParse(t, "9007199254740992").Number()))
}

func TestLimitBoundaryValues(t *testing.T) {
	buildNestedArrays := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for inputAtLimit, inputOverLimit := range map[string]string{
		strings.Repeat("9", 100): strings.Repeat("9", 101),
		"1e400":                  "1e401",
		"1e-400":                 "0.1e-400",
		"9e399":                  "1e999999999",
		"1e0":                    "1e99999999999999999999",
		buildNestedArrays(64):    buildNestedArrays(65),
	} {
		mustParse(t, inputAtLimit)
		_, err := jsonvalue.Parse([]byte(inputOverLimit))
		require.Error(t, err, inputOverLimit)
		assert.Equal(t, jsonvalue.CodeLimitExceeded, jsonvalue.ToDiagnostic(err).Code, inputOverLimit)
	}
}

func TestDiagnosticsReportPositionAndCause(t *testing.T) {
	for text, expected := range map[string]string{
		"{\"amount\": 1,\n \"amount\": 99999}": `line 2, column 2: the key "amount" appears twice`,
		`{"a": 1, "\u0061": 2}`:                `the key "a" appears twice`,
		"{\n  // limit\n}":                     "line 2, column 3: JSON has no comments",
		`{"₹": 1,}`:                            "no comma after the last item",
		`[1, 2, ]`:                             "no comma after the last item",
		`{"a”: "b"}`:                           "a curly quote before this",
		"{\"a\": \"b”,\n\"c\": 1}":             "line 1, column 11: a curly quote before this",
		`{"a": 25,000}`:                        "no thousands separators",
		`[1,000]`:                              "no thousands separators",
		`{"a": ₹2500}`:                         "or currency sign",
		`{“a”: 1}`:                             "column 2: “ is not a JSON quote",
		"\"caf\xe9\"":                          "not UTF-8",
		`"\ud800"`:                             "not valid JSON",
		`{"a": [1`:                             "ends unexpectedly",
		" \n":                                  "the text is empty",
		`{} {}`:                                "not valid JSON",
	} {
		_, err := jsonvalue.Parse([]byte(text))
		assert.ErrorContains(t, err, expected, text)
	}
}

func TestFindReportsKeysThatDifferOnlyInCase(t *testing.T) {
	for _, paddingCount := range []int{0, 100} {
		var paddingMembers strings.Builder
		for i := range paddingCount {
			fmt.Fprintf(&paddingMembers, `"p%d": 0, `, i)
		}
		object := mustParse(t, `{`+paddingMembers.String()+`"kind": 1, "\u212aind": 2, "id": 3}`)
		value, caseVariant := object.Find(jsonvalue.NewKey("kind"))
		assert.Equal(t, "1", value.String())
		assert.Equal(t, "\u212aind", caseVariant)
		value, caseVariant = object.Find(jsonvalue.NewKey("id"))
		assert.Equal(t, "3", value.String())
		assert.Empty(t, caseVariant)
	}
}

func FuzzCanonicalFormIsIdempotent(f *testing.F) {
	f.Add([]byte(`{"a": [1.50e2, "\u00e9", null], "B": {"c": -0.0}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := jsonvalue.Parse(text)
		if err != nil {
			return
		}
		reparsedValue := mustParse(t, value.String())
		require.True(t, value.Equal(reparsedValue))
		require.Equal(t, value.Digest(), reparsedValue.Digest())
	})
}

func FuzzNumberArithmeticMatchesBigRat(f *testing.F) {
	f.Add("0.1", "2e-1")
	f.Add("-9007199254740993", "25000.0000000000000001")
	f.Fuzz(func(t *testing.T, firstText, secondText string) {
		a, errA := jsonvalue.ParseNumber(firstText)
		b, errB := jsonvalue.ParseNumber(secondText)
		if errA != nil || errB != nil {
			return
		}
		parseRational := func(text string) *big.Rat {
			rational, ok := new(big.Rat).SetString(text)
			if !ok {
				t.Skip("zero, with an exponent too large for math/big")
			}
			return rational
		}
		require.Zero(t, parseRational(firstText).Cmp(parseRational(a.String())))
		require.Equal(t, parseRational(firstText).Cmp(parseRational(secondText)), a.Compare(b))
		require.Zero(t, new(big.Rat).Add(parseRational(firstText), parseRational(secondText)).Cmp(parseRational(a.Add(b).String())))
	})
}
