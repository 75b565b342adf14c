package patterns

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/parmana/parmana/internal/text/ucd"
)

// EstimateThreads returns how many partial matches of expression, which must compile, a search may have to
// advance for one character of text. It reads only the text of expression, so that its result is the same under
// every toolchain. Recorded decisions depend on that result.
func EstimateThreads(expression string) int {
	counter := threadCounter{remainingInput: expression, groupTotals: []int{0}}
	counter.startAlternative()
	for counter.remainingInput != "" {
		counter.countToken()
	}
	return counter.groupTotals[0]
}

type threadCounter struct {
	rewriter
	// groupTotals has the thread count of the expression, and of each open group.
	groupTotals []int
	// operandCount is the thread count of the operand that a following repetition would repeat.
	operandCount int
	// runStart is the first character of the current run of literals, or -1.
	runStart rune
	// spacing is the minimum distance between two partial matches. A leading literal or anchor raises it, and a part
	// of variable length resets it to 1. isInPrefix is true while further literals raise it.
	spacing     int
	isInPrefix  bool
	isMultiline bool
}

func (c *threadCounter) startAlternative() {
	c.runStart = -1
	c.spacing = 1
	c.isInPrefix = len(c.groupTotals) == 1
}

func (c *threadCounter) addThreads(threadCount int) {
	c.groupTotals[len(c.groupTotals)-1] += threadCount
}

func (c *threadCounter) addOperand(threadCount int) {
	c.addThreads(threadCount)
	c.operandCount = threadCount
	c.runStart = -1
	c.isInPrefix = false
}

func (c *threadCounter) openGroup() {
	c.groupTotals = append(c.groupTotals, 0)
	c.startAlternative()
}

func (c *threadCounter) countToken() {
	if !strings.ContainsAny(c.remainingInput[:1], `\()[{|^$.*+?`) {
		c.countLiteral(c.consumeCharacter())
	} else if flags := c.consumeToken(flagsToken); flags != nil {
		c.isMultiline = c.isMultiline || strings.Contains(flags[1], "m")
		if flags[3] == ":" {
			c.openGroup()
		}
	} else if c.consumeToken(groupToken) != nil {
		c.openGroup()
	} else if c.consumePrefix(")") {
		lastIndex := len(c.groupTotals) - 1
		groupTotal := c.groupTotals[lastIndex]
		c.groupTotals = c.groupTotals[:lastIndex]
		c.spacing = 1
		c.addOperand(groupTotal + 1)
	} else if operator := c.consumeToken(operatorToken); operator != nil {
		c.countOperator(operator[0])
	} else if quotation := c.consumeToken(quotationToken); quotation != nil {
		for _, r := range quotation[1] {
			c.countLiteral(r)
		}
	} else if c.consumePrefix("[") {
		c.consumeBracketClass()
		c.addOperand(1)
	} else if _, isClass := c.consumeEscapedClass(); isClass {
		c.addOperand(1)
	} else {
		c.countLiteral(c.consumeCharacter())
	}
}

// countLiteral counts r only if a second partial match of its run of literals could start at r.
func (c *threadCounter) countLiteral(r rune) {
	r = ucd.FoldCase(r)
	c.operandCount = 1
	switch {
	case c.runStart < 0:
		c.runStart = r
		c.addThreads(1)
	case r == c.runStart || max(r, c.runStart) >= utf8.RuneSelf: // a character outside ASCII may be a look-alike
		c.addThreads(1)
		c.isInPrefix = false
	case c.isInPrefix:
		c.spacing++
	}
}

func (c *threadCounter) countOperator(operator string) {
	switch {
	case operator == "|":
		c.addThreads(1)
		c.startAlternative()
	case operator == "^" && c.isInPrefix && !c.isMultiline:
		c.addOperand(1)
		c.spacing = math.MaxInt32
	case operator[0] == '{':
		minText, maxText, isRange := strings.Cut(strings.Trim(operator, "{}"), ",")
		minCount, _ := strconv.Atoi(minText)
		maxCount, _ := strconv.Atoi(maxText)
		if c.isInPrefix {
			c.spacing = 1
		}
		addedCount := c.operandCount * (max(minCount, maxCount, 1) / c.spacing)
		if isRange {
			c.spacing = 1
		}
		c.addOperand(max(addedCount, 1))
	case operator == "*" || operator == "+" || operator == "?":
		c.spacing = 1
		c.addOperand(1)
	default:
		c.addOperand(1)
	}
}
