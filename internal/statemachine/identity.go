package statemachine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// AuthenticateAgent returns the agent whose token has the hash token and is valid at now.
func (s *State) AuthenticateAgent(token jsonvalue.Digest, now time.Time) (*wire.Agent, error) {
	enrolledCredential, isEnrolled := s.credentials[string(token)]
	if !isEnrolled || enrolledCredential.Kind != wire.KindAgent {
		return nil, wire.Problemf(wire.CodeUnauthenticated, "the token belongs to no agent; a new token is valid after a checker approves its proposal")
	}
	if enrolledCredential.IsRevoked {
		return nil, wire.Problemf(wire.CodeUnauthenticated, "the token was replaced, or its agent retired; ask a maker for a new token")
	}
	agent := s.findDocument(wire.KindAgent, enrolledCredential.Owner).Agent
	if !slices.Contains(listValidTokens(agent, now), token) {
		return nil, wire.Problemf(wire.CodeUnauthenticated, "the token or its agent has expired; ask a maker to renew it")
	}
	return agent, nil
}

// HasValidToken reports whether agent has any token that is valid at now. The ledger does not record which token
// an agent used.
func (s *State) HasValidToken(agent string, now time.Time) bool {
	agentDocument := s.findDocument(wire.KindAgent, agent)
	return agentDocument != nil && len(listValidTokens(agentDocument.Agent, now)) > 0
}

func listValidTokens(agent *wire.Agent, now time.Time) (hashes []jsonvalue.Digest) {
	for _, token := range agent.Tokens {
		if isUnexpired(agent.ExpiresAt, now) && isUnexpired(token.ExpiresAt, now) {
			hashes = append(hashes, token.Hash)
		}
	}
	return hashes
}

// VerifyEnvelope verifies envelope's signature, by an SSH key or by any passkey that was ever enrolled.
func (s *State) VerifyEnvelope(envelope wire.Envelope) (*approvals.Signed, error) {
	return approvals.VerifyEnvelopeWithPasskeys(envelope, func(credentialID string) (passkeys []*approvals.Passkey) {
		for _, enrolledCredential := range s.credentials {
			if enrolledCredential.Passkey != nil && enrolledCredential.Passkey.CredentialID == credentialID {
				passkeys = append(passkeys, enrolledCredential.Passkey)
			}
		}
		slices.SortFunc(passkeys, func(a, b *approvals.Passkey) int { return strings.Compare(a.Fingerprint, b.Fingerprint) })
		return passkeys
	})
}

// AnySigner is the signer in a passkey login, whose statement is created before the browser identifies the
// passkey.
const AnySigner = "*"

// GetKeyOwner returns the person for whom the fingerprint key is an active key or a recovery key.
func (s *State) GetKeyOwner(key string) (*wire.Person, error) {
	return s.authorizeKeyOrRecoveryKey(s.credentials[key].Owner, key)
}

// authorizeKeyOrRecoveryKey is authorizeSigner with no role requirement, and also accepts a recovery key.
func (s *State) authorizeKeyOrRecoveryKey(name, key string) (*wire.Person, error) {
	if keyOwner := s.GetRecoveryKeyOwner(key); keyOwner != nil && keyOwner.Name == name {
		return keyOwner, nil
	}
	return s.authorizeSigner(name, key)
}

// resolveSigner returns the name of statement's signer. The Signer field may contain a key fingerprint or
// AnySigner instead of the name.
func (s *State) resolveSigner(statement *approvals.Signed) string {
	if statement.Signer == statement.KeyFingerprint || statement.Signer == AnySigner && statement.IsPasskey {
		return s.credentials[statement.KeyFingerprint].Owner
	}
	return statement.Signer
}

// AuthenticatePerson returns the person to whom login grants read access at now. login.Signer may be the key's
// fingerprint, so that a client can look up the person's name.
func (s *State) AuthenticatePerson(login *approvals.Signed, now time.Time) (*wire.Person, error) {
	person, err := s.authorizeKeyOrRecoveryKey(s.resolveSigner(login), login.KeyFingerprint)
	switch {
	case login.Type != approvals.TypeLogin:
		err = errors.New("the statement is not a login")
	case login.DeploymentID != s.Deployment:
		err = errOtherDeployment
	case err == nil:
		err = login.CheckTime(now, approvals.MaxLifetime)
	}
	if err != nil {
		return nil, wire.Problemf(wire.CodeUnauthenticated, "the login is rejected: %v", err)
	}
	return person, nil
}

var errOtherDeployment = errors.New("the statement was signed for another deployment")

// isKeyOwner reports whether key, active or revoked, belongs to the person name.
func (s *State) isKeyOwner(name, key string) bool {
	enrolledCredential := s.credentials[key]
	return enrolledCredential.Kind == wire.KindPerson && enrolledCredential.Owner == name
}

// authorizeSigner returns the person name if key is one of their active keys and they have one of roles. An empty
// roles requires no role.
func (s *State) authorizeSigner(name, key string, roles ...wire.Role) (*wire.Person, error) {
	switch enrolledCredential, isEnrolled := s.credentials[key]; {
	case !isEnrolled:
		return nil, fmt.Errorf("the key %s is not enrolled; a maker and a checker must add it", key)
	case !s.isKeyOwner(name, key):
		return nil, fmt.Errorf("the key %s does not belong to %s", key, hint.QuoteText(name))
	case enrolledCredential.IsRevoked && s.GetRecoveryKeyOwner(key) != nil:
		return nil, fmt.Errorf("%s's key %s has been revoked; it can only revoke their other keys, and make or check a proposal that enrolls a new key for them", name, key)
	case enrolledCredential.IsRevoked:
		return nil, fmt.Errorf("%s's key %s has been revoked", name, key)
	}
	person := s.findDocument(wire.KindPerson, name).Person
	return person, RequireRole(person, roles...)
}

// authorizeSignerAtTime is authorizeSigner without the roles that have expired by roleTime. If isRecovery is
// true, key may be a recovery key.
func (v *View) authorizeSignerAtTime(roleTime time.Time, name, key string, isRecovery bool, roles ...wire.Role) error {
	findPerson := func(name, key string) (*wire.Person, error) { return v.State.authorizeSigner(name, key) }
	if isRecovery {
		findPerson = v.State.authorizeKeyOrRecoveryKey
	}
	person, err := findPerson(name, key)
	if err != nil {
		return err
	}
	return RequireRole(person.FilterExpiredRoles(roleTime), roles...)
}

// RequireRole returns a problem unless person has one of roles, or roles is empty.
func RequireRole(person *wire.Person, roles ...wire.Role) error {
	var names []string
	for _, role := range roles {
		if slices.Contains(person.Roles, role) {
			return nil
		}
		names = append(names, string(role))
	}
	if len(roles) == 0 {
		return nil
	}
	return wire.Problemf(wire.CodeNotAuthorized, "%s does not have the role %s", person.Name, strings.Join(names, " or "))
}

// governanceRoles lists the makers and checkers who have keys. It excludes roles with an expiry, because
// governance would become impossible when they expire.
type governanceRoles struct{ makers, checkers []string }

func findGovernanceRoles(people []wire.Person) (g governanceRoles) {
	for _, person := range people {
		person := person.FilterExpiredRoles(time.Unix(1<<40, 0))
		if len(person.Keys) > 0 && slices.Contains(person.Roles, wire.Maker) {
			g.makers = append(g.makers, person.Name)
		}
		if len(person.Keys) > 0 && slices.Contains(person.Roles, wire.Checker) {
			g.checkers = append(g.checkers, person.Name)
		}
	}
	return g
}

// canGovernWithout reports whether a maker and a different checker exist other than the person excludedName.
func (g governanceRoles) canGovernWithout(excludedName string) bool {
	for _, maker := range g.makers {
		if maker != excludedName && slices.ContainsFunc(g.checkers, func(checker string) bool { return checker != excludedName && checker != maker }) {
			return true
		}
	}
	return false
}
