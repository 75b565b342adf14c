package patterns

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// shellMetacharacters can end a word or a command, or start an expansion.
const shellMetacharacters = ";&|$`<>()\\'\"*?\n\r\x00"

// CheckClosed returns why compiledPattern, a result of Compile, matches an open-ended set of texts: it is
// not anchored at both ends, a wildcard or class matches a shell metacharacter, or it matches a path with a
// dot-dot segment. It returns nil otherwise.
func CheckClosed(compiledPattern *regexp.Regexp) error {
	tree, err := syntax.Parse(compiledPattern.String(), syntax.Perl)
	if err != nil {
		return err
	}
	if !isAnchored(tree, syntax.OpBeginText) || !isAnchored(tree, syntax.OpEndText) {
		return errors.New("is not anchored to the whole text: every alternative needs ^ and $, without (?m)")
	}
	if err := checkClasses(tree); err != nil {
		return err
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return err
	}
	if matchesTraversal(program) {
		return errors.New(`matches a path that contains "..", plain or percent-encoded`)
	}
	return nil
}

// isAnchored reports whether every match of tree begins with anchor, or ends with it for syntax.OpEndText.
func isAnchored(tree *syntax.Regexp, anchor syntax.Op) bool {
	switch tree.Op {
	case syntax.OpConcat:
		if anchor == syntax.OpEndText {
			return isAnchored(tree.Sub[len(tree.Sub)-1], anchor)
		}
		return isAnchored(tree.Sub[0], anchor)
	case syntax.OpAlternate, syntax.OpCapture:
		return !slices.ContainsFunc(tree.Sub, func(branch *syntax.Regexp) bool { return !isAnchored(branch, anchor) })
	default:
		return tree.Op == anchor
	}
}

func checkClasses(tree *syntax.Regexp) error {
	if tree.Op == syntax.OpAnyChar || tree.Op == syntax.OpAnyCharNotNL {
		return errors.New(`matches arbitrary text, because . matches any character (a dot is \.)`)
	}
	if tree.Op == syntax.OpCharClass {
		if index := strings.IndexFunc(shellMetacharacters, convertClass(tree.Rune).Contains); index >= 0 {
			return fmt.Errorf("matches arbitrary text, because a class matches the shell metacharacter %q", shellMetacharacters[index])
		}
	}
	for _, child := range tree.Sub {
		if err := checkClasses(child); err != nil {
			return err
		}
	}
	return nil
}

// traversalState is the state of a finite automaton that scans text for a path traversal: a slash, together
// with a dot-dot segment or with a percent-encoded dot or percent sign.
type traversalState struct {
	// segment is the current path segment while it is "", "." or "..", and "other" after that.
	segment string
	// escape is "%" or "%2" while the text ends with it.
	escape                 string
	hasSlash, hasTraversal bool
}

// traversalAlphabet contains the characters that traversalState distinguishes.
const traversalAlphabet = "/.%25eE"

func (s traversalState) consumeRune(r rune) traversalState {
	nextState := traversalState{segment: "other", hasSlash: s.hasSlash || r == '/', hasTraversal: s.hasTraversal}
	switch {
	case r == '/':
		nextState.segment = ""
		nextState.hasTraversal = s.hasTraversal || s.segment == ".."
	case r == '.' && len(s.segment) < len(".."):
		nextState.segment = s.segment + "."
	case r == '%':
		nextState.escape = "%"
	case r == '2' && s.escape == "%":
		nextState.escape = "%2"
	case s.escape == "%2" && strings.ContainsRune("5eE", r):
		nextState.hasTraversal = true
	}
	return nextState
}

// matchesTraversal searches the product of program and the automaton for a state that both accept. It assumes
// that every empty-width assertion is true, which can only add matches.
func matchesTraversal(program *syntax.Prog) bool {
	type productState struct {
		instruction uint32
		traversalState
	}
	matchesSlash := func(instruction syntax.Inst) bool { return len(instruction.Rune) > 0 && instruction.MatchRune('/') }
	if !slices.ContainsFunc(program.Inst, matchesSlash) {
		return false
	}
	visitedStates := map[productState]bool{}
	stack := []productState{{instruction: uint32(program.Start)}}
	for len(stack) > 0 {
		state := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if visitedStates[state] {
			continue
		}
		visitedStates[state] = true
		switch instruction := &program.Inst[state.instruction]; instruction.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			if state.hasSlash && (state.hasTraversal || state.segment == "..") {
				return true
			}
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, productState{instruction: instruction.Out, traversalState: state.traversalState}, productState{instruction: instruction.Arg, traversalState: state.traversalState})
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			stack = append(stack, productState{instruction: instruction.Out, traversalState: state.traversalState})
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			// 'x' represents every character outside the alphabet. No text gains a traversal through it.
			stack = append(stack, productState{instruction: instruction.Out, traversalState: state.consumeRune('x')})
			for _, r := range traversalAlphabet {
				if instruction.MatchRune(r) {
					stack = append(stack, productState{instruction: instruction.Out, traversalState: state.consumeRune(r)})
				}
			}
		}
	}
	return false
}
