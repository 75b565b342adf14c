package analysis

import (
	"regexp/syntax"
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
)

// isTautology reports whether test is a pattern, affix or length test that is true of every value of its type.
func isTautology(test engine.Condition) bool {
	// Only pattern, affix and length tests are recognized as tautologies.
	//exhaustive:ignore
	switch test.Operator {
	case "starts_with", "ends_with":
		return test.Value.Text() == ""
	case "length_gte":
		return test.Value.Number().Compare(jsonvalue.Number{}) == 0
	case "matches":
		pattern, err := syntax.Parse(test.Value.Text(), syntax.Perl)
		return err == nil && (matchesEmptyString(pattern, syntax.OpBeginText, syntax.OpBeginLine) ||
			matchesEmptyString(pattern, syntax.OpEndText, syntax.OpEndLine) || isAnchoredWildcard(pattern))
	default:
		return false
	}
}

// matchesEmptyString reports whether pattern matches the empty string at an offset where only assertions are true.
func matchesEmptyString(pattern *syntax.Regexp, assertions ...syntax.Op) bool {
	matchesEmpty := func(part *syntax.Regexp) bool { return matchesEmptyString(part, assertions...) }
	switch pattern.Op {
	case syntax.OpEmptyMatch, syntax.OpStar, syntax.OpQuest:
		return true
	case syntax.OpRepeat:
		return pattern.Min == 0 || matchesEmpty(pattern.Sub[0])
	case syntax.OpAlternate, syntax.OpCapture, syntax.OpPlus:
		return slices.ContainsFunc(pattern.Sub, matchesEmpty)
	case syntax.OpConcat:
		return !slices.ContainsFunc(pattern.Sub, func(part *syntax.Regexp) bool { return !matchesEmpty(part) })
	default:
		return slices.Contains(assertions, pattern.Op)
	}
}

// isAnchoredWildcard reports whether pattern is a spelling of (?s)^.*$.
func isAnchoredWildcard(pattern *syntax.Regexp) bool {
	parts := pattern.Sub
	return pattern.Op == syntax.OpConcat && len(parts) == 3 && parts[0].Op == syntax.OpBeginText && parts[2].Op == syntax.OpEndText &&
		parts[1].Op == syntax.OpStar && parts[1].Sub[0].Op == syntax.OpAnyChar
}

// isCatchAll reports whether rule ends the evaluation of every request that reaches it. A reject rule on a
// tautology does, because an absent signal also causes a denial.
func isCatchAll(rule engine.Rule) bool {
	condition := rule.Condition
	for len(condition.All)+len(condition.Any) == 1 {
		condition = slices.Concat(condition.All, condition.Any)[0]
	}
	return rule.Condition.Always || !isApproveRule(rule) && isTautology(condition)
}
