package service

import (
	"time"

	"github.com/parmana/parmana/wire"
)

// Metrics receives the service's measurements. Its methods must not block.
type Metrics interface {
	ObserveDecision(response *wire.DecisionResponse, duration time.Duration)
	// ObserveRejection is called with the error of an agent's request that got no decision.
	ObserveRejection(err error)
	ObserveCommit(jobCount int, duration time.Duration, err error)
}
