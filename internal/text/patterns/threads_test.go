package patterns_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/text/patterns"
)

// Recorded decisions depend on these values, so a change requires a new semantics version.
func TestEstimateThreadsIsStable(t *testing.T) {
	for expression, expected := range map[string]int{
		``: 0, `secret`: 1, `aaaa`: 4, `(?i)a\x41`: 2, `\Qa|(\E`: 1, `[])]\pL\d.`: 4, `cat|dog`: 3,
		`[a-z]{1000}`: 1001, `^[a-z]{1000}`: 3, `(?m)^[a-z]{1000}`: 1002, `^a*[a-z]{1000}`: 1004, `^x|[a-z]{1000}`: 1004,
		`ghp_[a-z]{36}`: 11, `ab{100}`: 101, `(?:[ab]{10}){10}`: 132,
	} {
		assert.Equal(t, expected, patterns.EstimateThreads(expression), expression)
	}
}
