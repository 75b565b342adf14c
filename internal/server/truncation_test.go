package server_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestATruncatedPromptDegradesTurnsAndReviews(t *testing.T) {
	s := startPlaybookFixture(t)
	longText := strings.Repeat("Where is my parcel? ", 10_000)
	assert.Empty(t, s.submitTurn("large context", longText).Get("degraded").Text())
	assert.Equal(t, "pass", s.submitReview("large context", longText).Get("verdict").Text())

	s.model.ContextTokenCount.Store(4096)
	truncatedGuidance := s.submitTurn("long", longText)
	assert.Contains(t, truncatedGuidance.Get("degraded").Text(), "truncated the prompt: it read 4096 tokens")
	assert.Equal(t, "high", truncatedGuidance.Get("effort").Text())
	assert.Equal(t, `["message","tool"]`, truncatedGuidance.Get("reviews").String())

	assert.Empty(t, s.submitTurn("short", "Where is my parcel?").Get("degraded").Text())
	review := s.submitReview("short", longText)
	assert.Equal(t, "fail", review.Get("verdict").Text())
	assert.Contains(t, review.Get("degraded").Text(), "truncated the prompt")
}
