package llm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func repeatToSize(unit string, byteCount int) (text string, repeatCount int) {
	repeatCount = byteCount / len(unit)
	return strings.Repeat(unit, repeatCount), repeatCount
}

func TestCompletePromptIsNotReportedAsTruncated(t *testing.T) {
	// Each value is the fewest tokens per repetition among the tokenizers o200k_base, cl100k_base, Llama 2,
	// Llama 3, Gemma 3 and Qwen 3, rounded down.
	for unit, tokensPerUnit := range map[string]float64{
		"Where is my parcel? I ordered it last week and it has not arrived. ": 16,

		`{\"id\":1,\"ok\":true},`: 9, "the ": 1, "don't ": 1, "</div>": 1, "abcdefghijklmnopqrstuvwxyz": 1, "1234567890": 3.3,
		"X": 1.0 / 16, " ": 1.0 / 128, "-": 1.0 / 64, "=-": 1.0 / 8, "─": 1.0 / 16, "😀": 1,
		"ありがとうございます": 1, "中华人民共和国": 1, "감사합니다 ": 1, "กรุงเทพมหานคร": 2, "Где моя посылка? ": 5,
	} {
		prompt, repeatCount := repeatToSize(unit, 200_000)
		assert.NoError(t, checkTruncation(prompt, tokenUsage{PromptTokenCount: tokensPerUnit * float64(repeatCount)}), unit)
	}
}

func TestTruncatedPromptIsReported(t *testing.T) {
	for _, unit := range []string{"Where is my parcel? ", "x", "7", `{\"id\":1},`, "?!%&", "😀", "我的包裹在哪里", "Где моя посылка? "} {
		prompt, _ := repeatToSize(unit, 200_000)
		assert.ErrorContains(t, checkTruncation(prompt, tokenUsage{PromptTokenCount: 4096}), "truncated", unit)
	}
}

func TestAbsentOrPartialTokenCountIsNotTruncation(t *testing.T) {
	prompt, _ := repeatToSize("Where is my parcel? ", 200_000)
	assert.NoError(t, checkTruncation(prompt, tokenUsage{}))
	usageExcludingCache := tokenUsage{PromptTokenCount: 100, PromptTokensDetails: promptTokenDetails{CachedTokenCount: 49_900}}
	assert.NoError(t, checkTruncation(prompt, usageExcludingCache))
}
