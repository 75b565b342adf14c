package authn

import (
	"cmp"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// Caller is a credential that was valid when it was authenticated. Each use checks it again, so a
// revocation applies to a request that is already in progress. The zero Caller has no credential.
type Caller struct {
	tokenHash      jsonvalue.Digest
	loginStatement *approvals.Signed
	session        *loginSession
	claims         *token.Claims
	client         memory.Client
}

var (
	errAgentsOnly = wire.Problemf(wire.CodeUnauthenticated, "only an agent can request a decision; send the agent's token as Authorization: Bearer")
	errPeopleOnly = wire.Problemf(wire.CodeNotAuthorized, "this endpoint requires a person's credential, and an agent has no role; log in with a person's key")
	// ErrRecoveryKey is the error for a caller whose key is revoked and has only recovery permissions.
	ErrRecoveryKey = wire.Problemf(wire.CodeNotAuthorized, "this key has been revoked; it can only revoke your other keys, and make or check a proposal that enrolls a new key for you")
)

// IsPerson reports whether the caller logged in with a person's key.
func (c Caller) IsPerson() bool { return c.loginStatement != nil || c.session != nil }

// GetClient returns the owner of the memory share that the caller's requests use.
func (c Caller) GetClient() memory.Client { return c.client }

// GetTokenClaims returns the claims of an executor's token, or nil for any other caller.
func (c Caller) GetTokenClaims() *token.Claims { return c.claims }

// RequireAgent returns the calling agent as of view. While the clock is wrong it returns clock_wrong for a
// valid token, because every operation of an agent depends on the time.
func (c Caller) RequireAgent(view *statemachine.View) (*wire.Agent, error) {
	agent, err := c.FindAgent(view.State, view.GetClock())
	if err = cmp.Or(err, view.CheckClock()); err != nil {
		return nil, err
	}
	return agent, nil
}

// FindAgent returns the calling agent as of state and the time now.
func (c Caller) FindAgent(state *statemachine.State, now time.Time) (*wire.Agent, error) {
	if c.IsPerson() {
		return nil, errAgentsOnly
	}
	return state.AuthenticateAgent(c.tokenHash, now)
}

// IdentifyPerson returns the calling person with their current roles. The caller's key may be a recovery key.
func (c Caller) IdentifyPerson(view *statemachine.View) (person *wire.Person, err error) {
	switch {
	case c.loginStatement != nil:
		person, err = view.State.AuthenticatePerson(c.loginStatement, view.GetClock())
	case c.session != nil:
		person, err = c.session.getPerson(view)
	default:
		err = errPeopleOnly
	}
	if err != nil {
		return nil, err
	}
	return person.FilterExpiredRoles(view.GetLatestTime()), nil
}

// IsRecovering reports whether the caller is a person whose key is a recovery key in state.
func (c Caller) IsRecovering(state *statemachine.State) bool {
	if c.loginStatement != nil {
		return state.GetRecoveryKeyOwner(c.loginStatement.KeyFingerprint) != nil
	}
	return c.session != nil && state.GetRecoveryKeyOwner(c.session.KeyFingerprint) != nil
}

// RequirePerson returns the calling person, who must have an unrevoked key and, if roles is not empty, one of roles.
func (c Caller) RequirePerson(view *statemachine.View, roles ...wire.Role) (*wire.Person, error) {
	person, err := c.IdentifyPerson(view)
	if err != nil {
		return nil, err
	}
	if c.IsRecovering(view.State) {
		return nil, ErrRecoveryKey
	}
	return person, statemachine.RequireRole(person, roles...)
}
