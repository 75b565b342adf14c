package analysis

import (
	"math"
	"math/big"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
)

// findNumberBetween returns a short, representable number strictly between low and high, if one exists. A nil endpoint
// is unbounded.
func findNumberBetween(low, high *jsonvalue.Number) (jsonvalue.Number, bool) {
	if low != nil && high != nil {
		if integer, isInteger := low.Int(); isInteger && integer < math.MaxInt && jsonvalue.NewInteger(integer+1).Compare(*high) < 0 {
			return jsonvalue.NewInteger(integer + 1), true
		}
	}
	convertToRational := func(n *jsonvalue.Number) *big.Rat {
		r, _ := new(big.Rat).SetString(n.String())
		return r
	}
	computeMargin := func(r *big.Rat) *big.Rat { return new(big.Rat).Add(new(big.Rat).Abs(r), big.NewRat(2, 1)) }
	var lowerBound, upperBound *big.Rat
	switch {
	case low == nil && high == nil:
		return jsonvalue.NewInteger(100), true
	case low == nil:
		upperBound = convertToRational(high)
		lowerBound = new(big.Rat).Sub(upperBound, computeMargin(upperBound))
	case high == nil:
		lowerBound = convertToRational(low)
		upperBound = new(big.Rat).Add(lowerBound, computeMargin(lowerBound))
	default:
		lowerBound = convertToRational(low)
		upperBound = convertToRational(high)
	}
	_, exponentText, _ := strings.Cut(new(big.Float).SetRat(new(big.Rat).Sub(upperBound, lowerBound)).Text('e', 3), "e")
	gapExponent, _ := strconv.Atoi(exponentText)
	for _, exponent := range []int{min(gapExponent, 0), gapExponent, gapExponent - 1, gapExponent - 2} {
		unit, _ := new(big.Rat).SetString("1e" + strconv.Itoa(exponent))
		unitCount := new(big.Rat).Quo(lowerBound, unit)
		nextUnitCount := new(big.Int).Div(unitCount.Num(), unitCount.Denom())
		if unit.Mul(unit, unitCount.SetInt(nextUnitCount.Add(nextUnitCount, big.NewInt(1)))).Cmp(upperBound) >= 0 {
			continue
		}
		// Use normalized scientific notation, because the exponent limit applies to that form.
		sign := strings.Repeat("-", max(0, -nextUnitCount.Sign()))
		digits := nextUnitCount.Abs(nextUnitCount).String()
		mantissa := strings.TrimSuffix(strings.TrimRight(digits[:1]+"."+digits[1:], "0"), ".")
		if number, err := jsonvalue.ParseNumber(sign + mantissa + "e" + strconv.Itoa(exponent+len(digits)-1)); err == nil {
			return number, true
		}
	}
	return jsonvalue.Number{}, false
}

// Limits on the number of combined samples, and on the length of one sample.
const (
	maxCombinations = 400
	maxSampleLength = 5000
)

// generateStringSamples returns strings that are likely to pass and to fail each test, alone and together.
func generateStringSamples(tests []engine.Condition) (samples []string) {
	if len(tests) == 0 {
		return nil
	}
	prefixes := []string{""}
	infixes := []string{"", "x"}
	suffixes := []string{""}
	for _, test := range tests {
		// Only affix and pattern operators contribute sample fragments.
		//exhaustive:ignore
		switch text := test.Value.Text(); test.Operator {
		case "starts_with":
			prefixes = append(prefixes, text)
			samples = append(samples, text+"1", text)
		case "ends_with":
			suffixes = append(suffixes, text)
			samples = append(samples, "x"+text, text)
		case "matches":
			parsedPattern, _ := syntax.Parse(text, syntax.Perl)
			firstMatch := generateMatch(parsedPattern, false)
			last := generateMatch(parsedPattern, true)
			infixes = append(infixes, firstMatch)
			samples = append(samples, firstMatch, last, firstMatch+"x", "x"+firstMatch, firstMatch+"\n")
		}
	}
	lengths := generateLengthSamples(tests)
	for _, length := range lengths {
		samples = append(samples, strings.Repeat("x", length))
	}
	if len(prefixes)*len(infixes)*len(suffixes)*(1+len(lengths)) > maxCombinations {
		return samples
	}
	for _, prefix := range prefixes {
		for _, infix := range infixes {
			for _, suffix := range suffixes {
				samples = append(samples, prefix+infix+suffix)
				for _, length := range lengths {
					samples = append(samples, prefix+infix+strings.Repeat("x", max(0, length-utf8.RuneCountInString(prefix+infix+suffix)))+suffix)
				}
			}
		}
	}
	return samples
}

// generateMatch returns a string that pattern is likely to match. It selects the last alternative of each choice if last
// is set, and otherwise the first.
func generateMatch(pattern *syntax.Regexp, last bool) string {
	switch pattern.Op {
	case syntax.OpLiteral:
		return string(pattern.Rune)
	case syntax.OpCharClass:
		for _, r := range "a1A-x" {
			for i := 0; !last && i < len(pattern.Rune); i += 2 {
				if pattern.Rune[i] <= r && r <= pattern.Rune[i+1] {
					return string(r)
				}
			}
		}
		return string(pattern.Rune[max(0, len(pattern.Rune)-1):])
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "x"
	case syntax.OpAlternate:
		if last {
			return generateMatch(pattern.Sub[len(pattern.Sub)-1], last)
		}
		return generateMatch(pattern.Sub[0], last)
	case syntax.OpStar, syntax.OpQuest:
		if !last {
			return ""
		}
	case syntax.OpRepeat:
		repetition := generateMatch(pattern.Sub[0], last)
		return strings.Repeat(repetition, min(pattern.Min, maxSampleLength/(len(repetition)+1)))
	}
	var matchBuilder strings.Builder
	for _, part := range pattern.Sub {
		matchBuilder.WriteString(generateMatch(part, last))
	}
	return matchBuilder.String()
}

func generateLengthSamples(tests []engine.Condition) (lengths []int) {
	for _, test := range tests {
		if _, isLength := parseLengthTest(test); isLength {
			if length, _ := test.Value.Number().Int(); length < maxSampleLength && len(lengths) < maxCombinations {
				lengths = append(lengths, length+1, length, max(0, length-1))
			}
		}
	}
	return lengths
}

// generateArraySamples returns arrays that are likely to pass and to fail each test, alone and together.
func generateArraySamples(tests []engine.Condition) []jsonvalue.Value {
	lists := [][]jsonvalue.Value{nil}
	var elements []jsonvalue.Value
	isDuplicate := map[jsonvalue.Value]bool{}
	for _, test := range tests {
		if test.Value.Kind() == jsonvalue.KindArray {
			lists = append(lists, test.Value.Items())
		}
		for _, element := range listElements(test) {
			if !isDuplicate[element] {
				isDuplicate[element] = true
				elements = append(elements, element)
				lists = append(lists, []jsonvalue.Value{element})
			}
		}
	}
	// Add every subset of elements up to maxCombinations, and the full set.
	subsets := [][]jsonvalue.Value{nil}
	for _, element := range elements {
		if 2*len(subsets) > maxCombinations {
			break
		}
		for _, subset := range subsets {
			subsets = append(subsets, append(slices.Clone(subset), element))
		}
	}
	lists = slices.Concat(lists, subsets[1:], [][]jsonvalue.Value{elements})
	baseLists := lists[:min(len(lists), 8)]
	for _, length := range generateLengthSamples(tests) {
		for _, list := range baseLists {
			if length > len(list) {
				lists = append(lists, slices.Concat(list, slices.Repeat([]jsonvalue.Value{jsonvalue.String("other")}, length-len(list))))
			}
		}
	}
	arrays := make([]jsonvalue.Value, len(lists))
	for i, list := range lists {
		arrays[i] = jsonvalue.Array(list...)
	}
	return arrays
}
