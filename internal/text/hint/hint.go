// Package hint builds the parts of error messages that repeat a user's input or suggest a correction.
package hint

import (
	"fmt"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/parmana/parmana/internal/text/fold"
)

// QuoteText returns text as a quoted Go string, truncated to 80 characters.
func QuoteText(text string) string {
	const maxRunes = 80
	if utf8.RuneCountInString(text) > maxRunes {
		return fmt.Sprintf("%.*q…", maxRunes, text)
	}
	return fmt.Sprintf("%q", text)
}

// FindClosestName returns the choice that name most likely misspells, or "".
func FindClosestName(name string, choices []string) string {
	closestChoice := ""
	maxDistance := min(len(name)/3+1, 3)
	for _, choice := range choices {
		if max(len(choice)-len(name), len(name)-len(choice)) > maxDistance {
			continue
		}
		if distance := levenshtein.ComputeDistance(fold.FoldCase(name), fold.FoldCase(choice)); distance <= maxDistance {
			closestChoice = choice
			maxDistance = distance - 1
		}
	}
	return closestChoice
}

// SuggestName returns "did you mean …?" if name is close to a choice, and otherwise advice.
func SuggestName(name string, choices []string, advice string) string {
	if closestChoice := FindClosestName(name, choices); closestChoice != "" {
		return "did you mean " + closestChoice + "?"
	}
	return advice
}
