package llm

import (
	"fmt"
	"unicode"
)

// minContextTokens is the smallest context window that a chat model is served with.
const minContextTokens = 512

// checkTruncation returns an error if usage reports fewer prompt tokens than a tokenizer can encode prompt
// in. Some servers silently truncate a prompt that exceeds their context window, and that count is the only indication.
func checkTruncation(prompt string, usage tokenUsage) error {
	reportedTokenCount := int64(usage.PromptTokenCount)
	if cachedTokenCount := int64(usage.PromptTokensDetails.CachedTokenCount); cachedTokenCount > reportedTokenCount {
		reportedTokenCount += cachedTokenCount // This server excludes cached tokens from prompt_tokens.
	}
	minTokenCount := estimateMinTokens(prompt)
	if reportedTokenCount <= 0 || minTokenCount <= minContextTokens || reportedTokenCount >= minTokenCount {
		return nil
	}
	return fmt.Errorf("the model's endpoint truncated the prompt: it read %d tokens of at least %d; raise its context length", reportedTokenCount, minTokenCount)
}

// The minimum token count for each kind of text. A tokenizer has vocabulary entries for long
// words and for long runs of one symbol, but rarely one that spans two words.
const (
	tokensPerWord           = 0.75
	tokensPerASCIILetter    = 1.0 / 32
	tokensPerDigit          = 1.0 / 8
	tokensPerEmoji          = 1.0 / 4
	tokensPerOtherLetter    = 1.0 / 12
	tokensPerSymbol         = 1.0 / 32
	tokensPerRepeatedSymbol = 1.0 / 256
	// maxTokensPerByte allows for entries that do span short words, such as "i.e.".
	maxTokensPerByte = 1.0 / 6
)

// maxBasicPlaneRune is the last code point before the planes that contain emoji and rare scripts.
const maxBasicPlaneRune = 0xFFFF

// estimateMinTokens returns a lower bound on the number of tokens in text, for an unknown tokenizer.
func estimateMinTokens(text string) int64 {
	var totalTokenCount, wordTokenCount float64
	var previousCharacter rune
	for _, character := range text + " " {
		switch {
		case character > maxBasicPlaneRune:
			wordTokenCount += tokensPerEmoji
		case unicode.IsDigit(character):
			wordTokenCount += tokensPerDigit
		case character == '\'' && wordTokenCount > 0: // A contraction is one word.
		case !unicode.In(character, unicode.Letter, unicode.Mark):
			switch {
			case wordTokenCount > 0:
				totalTokenCount += max(wordTokenCount, tokensPerWord)
			case character == previousCharacter:
				totalTokenCount += tokensPerRepeatedSymbol
			default:
				totalTokenCount += tokensPerSymbol
			}
			wordTokenCount = 0
		case character <= unicode.MaxASCII:
			wordTokenCount += tokensPerASCIILetter
		default:
			wordTokenCount += tokensPerOtherLetter
		}
		previousCharacter = character
	}
	return int64(min(totalTokenCount, maxTokensPerByte*float64(len(text))))
}
