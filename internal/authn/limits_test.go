package authn

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/memory"
)

func TestWaitsAreLimitedPerClient(t *testing.T) {
	limits := newRateLimits()
	firstAgent := memory.Client{Kind: memory.Agent, Name: "first"}
	var endWait func()
	var err error
	for range maxWaitsPerClient {
		endWait, err = limits.startWait(firstAgent)
		require.NoError(t, err)
	}
	_, err = limits.startWait(firstAgent)
	require.ErrorContains(t, err, "2,000 waiting calls")
	_, err = limits.startWait(memory.Client{Kind: memory.Agent, Name: "second"})
	require.NoError(t, err)
	endWait()
	_, err = limits.startWait(firstAgent)
	require.NoError(t, err)
}
