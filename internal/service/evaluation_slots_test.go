package service

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestP7AnAgentCannotOccupyEveryProcessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slots evaluationSlots
		release := make(chan struct{})
		for range max(1, runtime.GOMAXPROCS(0)-1) {
			go func() {
				assert.NoError(t, slots.runInSlot(t.Context(), "hostile", time.Second, func() error { <-release; return nil }))
			}()
		}
		synctest.Wait()
		evaluationCount := 0
		countEvaluation := func() error { evaluationCount++; return nil }
		assert.ErrorContains(t, slots.runInSlot(t.Context(), "hostile", time.Second, countEvaluation), "too many requests")
		assert.NoError(t, slots.runInSlot(t.Context(), "other", time.Second, countEvaluation))
		close(release)
		assert.NoError(t, slots.runInSlot(t.Context(), "hostile", time.Second, countEvaluation))
		assert.Equal(t, 2, evaluationCount)
	})
}
