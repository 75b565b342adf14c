package engine_test

import (
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// The reference evaluator implements the manual literally. It shares no logic with the engine: it interprets the
// PolicySpec, compares numbers as rationals, and enumerates every set of signatures.

type referenceSignals map[string]jsonvalue.Value

type truth string

const (
	truthTrue    truth = "true"
	truthFalse   truth = "false"
	truthUnknown truth = "unknown"
)

func convertToTruth(b bool) truth {
	if b {
		return truthTrue
	}
	return truthFalse
}

// evaluationMode configures text comparisons: isApproveRule is true in an approve rule, and shouldFold enables near
// misses.
type evaluationMode struct{ isApproveRule, shouldFold bool }

// truthUnparsable is unknown because of a command line that does not parse.
const truthUnparsable truth = "unparsable"

func (f referenceSignals) evaluateCondition(c engine.Condition, mode evaluationMode) truth {
	var results []truth
	for _, child := range slices.Concat(c.All, c.Any) {
		results = append(results, f.evaluateCondition(child, mode))
	}
	switch {
	case c.Always:
		return truthTrue
	case c.All != nil && slices.Contains(results, truthFalse):
		return truthFalse
	case c.Any != nil && slices.Contains(results, truthTrue):
		return truthTrue
	case slices.Contains(results, truthUnparsable):
		return truthUnparsable
	case slices.Contains(results, truthUnknown):
		return truthUnknown
	case results != nil:
		return convertToTruth(c.All != nil)
	}
	signalValue := f[c.Fact]
	isMissing := signalValue.String() == "null"
	switch string(c.Operator) {
	case "exists", "is_not_null":
		return convertToTruth(!isMissing)
	case "not_exists", "is_null":
		return convertToTruth(isMissing)
	case "type_is":
		return convertToTruth(isMissing && c.Value.Text() == "null" || signalValue.Kind().String() == c.Value.Text())
	}
	if isMissing {
		return truthUnknown
	}
	if c.Operator == engine.CommandIn && strings.Contains(signalValue.Text(), "$") {
		return truthUnparsable
	}
	exactResult := evaluateExact(c.Operator, signalValue, c.Value, mode)
	isNegated := c.Operator == "neq" || strings.HasPrefix(string(c.Operator), "not_")
	switch {
	case !mode.shouldFold || isNegated != mode.isApproveRule:
		return convertToTruth(exactResult)
	case mode.isApproveRule:
		return convertToTruth(exactResult && evaluateFolded(c.Operator, signalValue, c.Value, mode))
	}
	return convertToTruth(exactResult || evaluateFolded(c.Operator, signalValue, c.Value, mode))
}

// evaluateExact extends evaluateOperator with command_in, for commands that are joined by && only.
func evaluateExact(operator engine.Operator, signalValue, value jsonvalue.Value, mode evaluationMode) bool {
	if operator != engine.CommandIn {
		return evaluateOperator(operator, signalValue, value)
	}
	operands := value.Items()
	if operands == nil {
		operands = []jsonvalue.Value{value}
	}
	var listedFlags []bool
	for command := range strings.SplitSeq(signalValue.Text(), "&&") {
		listedFlags = append(listedFlags, slices.ContainsFunc(operands, func(operand jsonvalue.Value) bool {
			return strings.HasPrefix(strings.TrimSpace(command)+" ", strings.TrimSpace(operand.Text())+" ")
		}))
	}
	if mode.isApproveRule {
		return !slices.Contains(listedFlags, false)
	}
	return slices.Contains(listedFlags, true)
}

// foldPoolText folds the texts of the generator's pools, whose only look-alike is the Cyrillic а. It preserves spaces.
func foldPoolText(text string) string { return strings.ReplaceAll(strings.ToLower(text), "а", "a") }

func removeSpaces(text string) string { return strings.ReplaceAll(text, " ", "") }

// foldValue applies foldPoolText and then transform to each string in value.
func foldValue(value jsonvalue.Value, transform func(string) string) jsonvalue.Value {
	switch value.Kind() {
	case jsonvalue.KindString:
		return jsonvalue.String(transform(foldPoolText(value.Text())))
	case jsonvalue.KindArray:
		items := slices.Clone(value.Items())
		for i := range items {
			items[i] = foldValue(items[i], transform)
		}
		return jsonvalue.Array(items...)
	case jsonvalue.KindAbsent, jsonvalue.KindNull, jsonvalue.KindBoolean, jsonvalue.KindNumber, jsonvalue.KindObject:
	}
	return value
}

// buildAffixPattern returns a regular expression for affix that allows spaces between any two characters.
func buildAffixPattern(affix string) string {
	var characters []string
	for _, r := range removeSpaces(affix) {
		characters = append(characters, regexp.QuoteMeta(string(r)))
	}
	return strings.Join(characters, " *")
}

func evaluateFolded(operator engine.Operator, signalValue, value jsonvalue.Value, mode evaluationMode) bool {
	text := strings.TrimSpace(foldPoolText(signalValue.Text()))
	operand := foldPoolText(value.Text())
	switch string(operator) {
	case "starts_with":
		separator := operand[len(strings.TrimRight(operand, " ")):]
		return regexp.MustCompile("^" + buildAffixPattern(operand) + separator).MatchString(text + " ")
	case "ends_with":
		separator := strings.TrimSuffix(operand, strings.TrimLeft(operand, " "))
		return regexp.MustCompile(separator + buildAffixPattern(operand) + "$").MatchString(" " + text)
	case "matches":
		return regexp.MustCompile("(?i)" + strings.ReplaceAll(value.Text(), "а", "a")).MatchString(text)
	case "command_in":
		return evaluateExact(operator, foldValue(signalValue, strings.TrimSpace), foldValue(value, strings.TrimSpace), mode)
	}
	if strings.HasPrefix(string(operator), "length_") {
		return evaluateOperator(operator, signalValue, value)
	}
	return evaluateExact(operator, foldValue(signalValue, removeSpaces), foldValue(value, removeSpaces), mode)
}

func evaluateOperator(operator engine.Operator, signalValue, value jsonvalue.Value) bool {
	compareNumbers := func(a, b jsonvalue.Value) int {
		x, _ := new(big.Rat).SetString(a.String())
		y, _ := new(big.Rat).SetString(b.String())
		return x.Cmp(y)
	}
	containsItem := func(array, item jsonvalue.Value) bool {
		return slices.ContainsFunc(array.Items(), func(v jsonvalue.Value) bool { return v.String() == item.String() })
	}
	if ordering, isLength := strings.CutPrefix(string(operator), "length_"); isLength {
		length := len(signalValue.Items())
		if signalValue.Kind() == jsonvalue.KindString {
			length = len([]rune(signalValue.Text()))
		}
		return evaluateOperator(engine.Operator(ordering), jsonvalue.NewInteger(length).Value(), value)
	}
	return map[engine.Operator]func() bool{
		"eq":  func() bool { return signalValue.String() == value.String() },
		"neq": func() bool { return signalValue.String() != value.String() },
		"gt":  func() bool { return compareNumbers(signalValue, value) > 0 },
		"gte": func() bool { return compareNumbers(signalValue, value) >= 0 },
		"lt":  func() bool { return compareNumbers(signalValue, value) < 0 },
		"lte": func() bool { return compareNumbers(signalValue, value) <= 0 },
		"between": func() bool {
			return compareNumbers(signalValue, value.Items()[0]) >= 0 && compareNumbers(signalValue, value.Items()[1]) <= 0
		},
		"in":           func() bool { return containsItem(value, signalValue) },
		"not_in":       func() bool { return !containsItem(value, signalValue) },
		"contains":     func() bool { return containsItem(signalValue, value) },
		"not_contains": func() bool { return !containsItem(signalValue, value) },
		"contains_any": func() bool {
			return slices.ContainsFunc(value.Items(), func(v jsonvalue.Value) bool { return containsItem(signalValue, v) })
		},
		"contains_all": func() bool {
			return !slices.ContainsFunc(value.Items(), func(v jsonvalue.Value) bool { return !containsItem(signalValue, v) })
		},
		"starts_with": func() bool { return strings.HasPrefix(signalValue.Text(), value.Text()) },
		"ends_with":   func() bool { return strings.HasSuffix(signalValue.Text(), value.Text()) },
		"matches":     func() bool { return regexp.MustCompile(value.Text()).MatchString(signalValue.Text()) },
		"is_true":     func() bool { return signalValue.String() == "true" },
		"is_false":    func() bool { return signalValue.String() == "false" },
	}[operator]()
}

// findFirstMatch returns the decision with exactly the signals in signedSignals.
func (f referenceSignals) findFirstMatch(document *engine.PolicySpec, signedSignals []string) (code jsonvalue.Code, rule string) {
	return f.evaluatePolicy(document, signedSignals, false)
}

// isAmbiguous reports whether, under some set of signatures, a rule cannot be decided for an unparsable signal, or
// the policy approves the exact signal values and not the folded ones. The latter counts only if canApprove is set.
func (f referenceSignals) isAmbiguous(document *engine.PolicySpec, canApprove bool, signedSignals, unsignedSignals []string) bool {
	if len(unsignedSignals) > 0 {
		return f.isAmbiguous(document, canApprove, signedSignals, unsignedSignals[1:]) || f.isAmbiguous(document, canApprove, append(slices.Clone(signedSignals), unsignedSignals[0]), unsignedSignals[1:])
	}
	exactResult, _ := f.evaluatePolicy(document, signedSignals, false)
	if !canApprove || exactResult != wire.CodeApproved {
		return exactResult == wire.CodeAmbiguousValue
	}
	foldedCode, _ := f.evaluatePolicy(document, signedSignals, true)
	return foldedCode != wire.CodeApproved
}

func (f referenceSignals) evaluatePolicy(document *engine.PolicySpec, signedSignals []string, shouldFold bool) (code jsonvalue.Code, rule string) {
	for signal := range document.ApprovalSignals {
		f[signal] = jsonvalue.Bool(slices.Contains(signedSignals, signal))
	}
	for _, r := range document.Rules {
		isApproveRule := r.Outcome.Action == wire.Approve
		switch result := f.evaluateCondition(r.Condition, evaluationMode{isApproveRule: isApproveRule, shouldFold: shouldFold}); {
		case result == truthUnparsable:
			return wire.CodeAmbiguousValue, r.ID
		case result == truthTrue && isApproveRule:
			return wire.CodeApproved, r.ID
		case result == truthTrue:
			return wire.CodeRuleRejected, r.ID
		case result == truthUnknown && !isApproveRule:
			return wire.CodeSignalMissing, r.ID
		}
	}
	return wire.CodeNoRuleMatched, ""
}

// countMissingSignatures returns the minimum number of signals in unsignedSignals that make the policy approve, or -1.
func (f referenceSignals) countMissingSignatures(document *engine.PolicySpec, signedSignals, unsignedSignals []string) int {
	if len(unsignedSignals) == 0 {
		if code, _ := f.findFirstMatch(document, signedSignals); code == wire.CodeApproved {
			return 0
		}
		return -1
	}
	countWithoutSignal := f.countMissingSignatures(document, signedSignals, unsignedSignals[1:])
	countWithSignal := f.countMissingSignatures(document, append(slices.Clone(signedSignals), unsignedSignals[0]), unsignedSignals[1:])
	if countWithSignal >= 0 && (countWithoutSignal < 0 || countWithSignal+1 < countWithoutSignal) {
		return countWithSignal + 1
	}
	return countWithoutSignal
}
