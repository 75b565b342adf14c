package analysis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

var operatorPhrases = map[engine.Operator]string{
	"eq": "is %s", "neq": "is not %s", "gt": "is above %s", "gte": "is at least %s", "lt": "is below %s", "lte": "is at most %s",
	"between": "is from %s", "in": "is one of %s", "not_in": "is none of %s",
	"contains": "includes %s", "not_contains": "does not include %s", "contains_any": "includes any of %s", "contains_all": "includes all of %s",
	"starts_with": "starts with %s", "ends_with": "ends with %s", "matches": "contains a match of the pattern %s",
	"is_true": "is true", "is_false": "is false", "type_is": "has the type %s",
	"exists": "is present", "is_not_null": "is present", "not_exists": "is omitted", "is_null": "is omitted",
	"length_eq": "has a length of %s", "length_gt": "has a length above %s", "length_gte": "has a length of at least %s",
	"length_lt": "has a length below %s", "length_lte": "has a length of at most %s",
	engine.PathWithin: "is a path within %s", engine.URLWithin: "is a URL within %s", engine.CommandIn: "matches the command list %s",
}

// commandPhrases replace the phrase for command_in where the polarity of the condition is known.
var commandPhrases = map[engine.Polarity]string{
	engine.PolarityPermit: "runs only commands that start with one of %s",
	engine.PolarityDeny:   "runs any command that starts with one of %s",
}

// formatFunc formats one test as English text.
type formatFunc func(test engine.Condition) string

// formatTest is formatPolicyTest for a test in a condition of the given polarity.
func formatTest(policy *engine.Policy, test engine.Condition, polarity engine.Polarity) string {
	if test.Operator != engine.CommandIn {
		return formatPolicyTest(policy, test)
	}
	return terminal.QuoteIfNeeded(test.Fact) + " " + fmt.Sprintf(commandPhrases[polarity], formatList(listItems(test.Value)))
}

// formatList separates items with semicolons, because a formatted number may contain commas.
func formatList(items []jsonvalue.Value) string {
	return "[" + strings.Join(formatValues(items), "; ") + "]"
}

// FormatCondition formats condition, which belongs to policy, as English text.
func FormatCondition(policy *engine.Policy, condition engine.Condition) string {
	return formatConditionTree(func(test engine.Condition) string { return formatPolicyTest(policy, test) }, condition, "%s")
}

func formatConditionTree(format formatFunc, condition engine.Condition, groupFormat string) string {
	group := slices.Concat(condition.All, condition.Any)
	switch {
	case condition.Always:
		return "always"
	case condition.Fact != "":
		return format(condition)
	case len(group) == 1:
		return formatConditionTree(format, group[0], groupFormat)
	}
	parts := make([]string, len(group))
	conjunction := " and "
	for i, part := range group {
		parts[i] = formatConditionTree(format, part, "(%s)")
	}
	if len(condition.Any) > 0 {
		conjunction = " or "
	}
	return fmt.Sprintf(groupFormat, strings.Join(parts, conjunction))
}

func formatPolicyTest(policy *engine.Policy, test engine.Condition) string {
	signalName := terminal.QuoteIfNeeded(test.Fact)
	if policy.FindSignalIndex(test.Fact) >= 0 {
		switch isTrueIfSigned, isTrueIfUnsigned := evaluateSignatureTest(test); {
		case isTrueIfSigned && isTrueIfUnsigned:
			return signalName + " is signed or not"
		case isTrueIfSigned:
			return signalName + " is signed"
		case isTrueIfUnsigned:
			return signalName + " is not signed"
		}
	}
	if test.Value.IsZero() {
		return signalName + " " + operatorPhrases[test.Operator]
	}
	value := terminal.FormatAmount(test.Value)
	if items := formatValues(test.Value.Items()); test.Operator == "between" {
		value = items[0] + " to " + items[1]
	} else if len(items) > 0 && test.Operator != "eq" && test.Operator != "neq" {
		value = formatList(test.Value.Items())
	}
	return signalName + " " + fmt.Sprintf(operatorPhrases[test.Operator], value)
}

func formatValues(values []jsonvalue.Value) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = terminal.FormatAmount(value)
	}
	return texts
}

// joinNames joins names with commas and conjunction. It replaces the end of a long list with a count.
func joinNames(names []string, conjunction string) string {
	const maxNames = 8
	if len(names) > maxNames {
		names = append(slices.Clone(names[:maxNames-1]), terminal.FormatCount(len(names)-maxNames+1, "other", "others"))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " " + conjunction + " " + names[last]
	}
	return strings.Join(names, "")
}

func quoteNames(names []string) []string {
	quotedNames := make([]string, len(names))
	for i, name := range names {
		quotedNames[i] = terminal.QuoteIfNeeded(name)
	}
	return quotedNames
}

// Limit is one endpoint of a range. A nil Limit is unbounded.
type Limit struct {
	Value       jsonvalue.Value `json:"value"`
	IsInclusive bool            `json:"included"`
}

// getLimit returns the endpoint of a numeric range whose outermost cell is cell. sign is -1 for the lower endpoint and
// +1 for the upper.
func (input *inputVariable) getLimit(cell, sign solver.Cell) *Limit {
	switch {
	case input.singletonCells.Has(cell):
		return &Limit{Value: input.values[cell], IsInclusive: true}
	case input.getNumberCells().Has(cell + sign):
		return &Limit{Value: input.values[cell+sign], IsInclusive: false}
	}
	return nil
}

func (l *Limit) formatEndpoint(unboundedText, included, excluded string) string {
	switch {
	case l == nil:
		return unboundedText
	case l.IsInclusive:
		return included + terminal.FormatAmount(l.Value)
	}
	return excluded + terminal.FormatAmount(l.Value)
}

func (input *inputVariable) formatInterval(first, last solver.Cell) string {
	if first == last && input.singletonCells.Has(first) {
		return "exactly " + terminal.FormatAmount(input.values[first])
	}
	return input.getLimit(first, -1).formatEndpoint("no lower limit", "from ", "above ") + ", " + input.getLimit(last, +1).formatEndpoint("no upper limit", "up to ", "below ")
}

// formatRange formats a set of numeric cells: "above 0, up to 25,000".
func (input *inputVariable) formatRange(numberCells solver.Set) string {
	var intervals []string
	for startCell, endCell := range numberCells.IterateRanges() {
		intervals = append(intervals, input.formatInterval(startCell, endCell-1))
	}
	if len(intervals) > 4 {
		return input.formatInterval(numberCells.GetFirstCell(), numberCells.GetLastCell()) + ", with " + terminal.FormatCount(len(intervals)-1, "gap", "gaps")
	}
	return strings.Join(intervals, "; or ")
}

// formatCells formats a set of cells of input as a clause: `currency is "INR" or omitted`.
func (input *inputVariable) formatCells(cells solver.Set) string {
	var alternatives []string
	for _, kind := range []jsonvalue.Kind{jsonvalue.KindBoolean, jsonvalue.KindNumber, jsonvalue.KindString, jsonvalue.KindArray, jsonvalue.KindAbsent} {
		included := cells.Intersect(input.cellsByKind[kind])
		excluded := input.cellsByKind[kind].Subtract(included).Subtract(input.getClassifiedResidue())
		switch {
		case len(included) == 0:
		case kind == jsonvalue.KindAbsent:
			alternatives = append(alternatives, "omitted")
		case len(excluded) == 0 && kind != jsonvalue.KindBoolean:
			alternatives = append(alternatives, "any "+kind.String())
		case kind == jsonvalue.KindNumber:
			alternatives = append(alternatives, strings.NewReplacer("no lower limit, ", "", ", no upper limit", "").Replace(input.formatRange(included)))
		case kind == jsonvalue.KindString && !input.isSampled:
			alternatives = append(alternatives, input.formatClasses(included))
		case input.residualCells.Intersects(input.cellsByKind[kind]):
			alternatives = append(alternatives, input.values[input.chooseExampleCell(included)].String()+" (for example)")
		default:
			alternatives = append(alternatives, joinNames(input.formatCellValues(included), "or"))
		}
	}
	return input.name + " is " + strings.Join(alternatives, " or ")
}

func (input *inputVariable) formatCellValues(cells solver.Set) (texts []string) {
	for startCell, endCell := range cells.IterateRanges() {
		texts = append(texts, formatValues(input.values[startCell:endCell])...)
	}
	return texts
}

func (input *inputVariable) formatCell(cell solver.Cell) string {
	if !input.values[cell].IsPresent() {
		return input.name + " is omitted"
	}
	return input.name + " is " + terminal.FormatAmount(input.values[cell])
}
