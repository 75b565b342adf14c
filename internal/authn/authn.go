// Package authn authenticates agents, people and executors, and limits each agent's request rate.
package authn

import (
	"context"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/sequencer"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/token/issuer"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// Config contains an Authenticator's dependencies.
type Config struct {
	Sequencer *sequencer.Sequencer
	Issuer    *issuer.Issuer
	// Store contains the login sessions.
	Store store.Store
	Clock func() time.Time
	// ObserveRejection is called with the error of each request that exceeds its agent's rate.
	ObserveRejection func(error)
}

// Authenticator converts credentials to Callers. It is safe for concurrent use.
type Authenticator struct {
	config Config
	limits *rateLimits
	logins loginCache
}

// New returns an Authenticator.
func New(config Config) *Authenticator {
	return &Authenticator{config: config, limits: newRateLimits()}
}

// AuthenticateAgent checks an agent's bearer token and its rate. A frontend calls it before it reads the request body.
func (a *Authenticator) AuthenticateAgent(ctx context.Context, bearerToken string) (Caller, error) {
	caller := Caller{tokenHash: wire.HashToken(bearerToken)}
	now := a.config.Clock()
	agent, err := a.config.Sequencer.GetSnapshot().AuthenticateAgent(caller.tokenHash, now)
	if err != nil {
		// The snapshot is stale if another daemon enrolled the agent.
		agent, err = a.config.Sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*wire.Agent, error) { return caller.RequireAgent(view) })
	}
	if err != nil {
		return Caller{}, err
	}
	caller.client = memory.Client{Kind: memory.Agent, Name: agent.Name}
	if err = a.limits.countRequest(agent, now); err != nil {
		a.config.ObserveRejection(err)
	}
	return caller, err
}

// AuthenticatePerson checks a login statement that an SSH key signed.
func (a *Authenticator) AuthenticatePerson(ctx context.Context, loginEnvelope wire.Envelope) (Caller, error) {
	statement, err := a.logins.verifyEnvelope(loginEnvelope)
	if err != nil {
		return Caller{}, wire.Problemf(wire.CodeUnauthenticated, "the login is rejected: %v", err)
	}
	caller := Caller{loginStatement: statement}
	person, err := a.config.Sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*wire.Person, error) { return caller.IdentifyPerson(view) })
	if err != nil {
		return Caller{}, err
	}
	a.logins.addLogin(loginEnvelope, statement)
	caller.client = memory.Client{Kind: memory.Person, Name: person.Name}
	return caller, nil
}

// resultReportingPeriod is how long after its expiry an execution token can still report a result.
const resultReportingPeriod = 14 * wire.Day

// AuthenticateExecutor checks the execution token of a permit. The caller can report that permit's result, and nothing else.
func (a *Authenticator) AuthenticateExecutor(ctx context.Context, tokenText string) (Caller, error) {
	// The query reloads the keys if another daemon has rotated them.
	err := a.config.Sequencer.Query(ctx, func(_ *statemachine.View, log *ledger.Log) error {
		_, err := a.config.Issuer.GetSigner(log)
		return err
	})
	if err != nil {
		return Caller{}, err
	}
	deployment := a.config.Sequencer.GetSnapshot().Deployment
	claims, err := a.config.Issuer.VerifyToken(tokenText, deployment, jwt.WithTimeFunc(a.config.Clock), jwt.WithLeeway(resultReportingPeriod))
	if err != nil {
		return Caller{}, wire.Problemf(wire.CodeUnauthenticated, "send the agent's token, or within 14 days the permit's own token: %v", err)
	}
	return Caller{claims: claims, client: memory.Client{Kind: memory.Executor, Name: claims.Subject}}, nil
}

// StartWait counts one long poll against the caller's limit, until endWait is called.
func (a *Authenticator) StartWait(caller Caller) (endWait func(), err error) {
	return a.limits.startWait(caller.client)
}
