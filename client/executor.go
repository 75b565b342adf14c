package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// TokenHeader is the HTTP header in which an agent sends an execution token to Executor.Require.
const TokenHeader = "Parmana-Token"

// Executor verifies and consumes the execution tokens that one deployment issued for one audience. It is safe for
// concurrent use.
type Executor struct {
	// Spend atomically records the token id until expiresAt, and reports whether id was new. If Spend is nil, ids are
	// stored in memory, and tokens issued before NewExecutor was called are rejected. Replicas with the same audience
	// must share a store, such as a database column with a unique constraint.
	Spend func(ctx context.Context, id string, expiresAt time.Time) (isNew bool, err error)

	connection *transport.Connection
	deployment jsonvalue.Digest
	audience   string
	startedAt  time.Time
	keys       keyCache

	mutex       sync.Mutex
	consumedIDs map[string]time.Time
	prunedAt    time.Time
}

// NewExecutor returns an executor that accepts the tokens that deployment issues for audience.
func NewExecutor(config Config, deployment jsonvalue.Digest, audience string) (*Executor, error) {
	if deployment == "" || audience == "" {
		return nil, errors.New("an executor requires a non-empty deployment id and audience")
	}
	connection, err := transport.Connect(transport.Config(config))
	if err != nil {
		return nil, err
	}
	return &Executor{
		connection:  connection,
		keys:        keyCache{connection: connection},
		deployment:  deployment,
		audience:    audience,
		startedAt:   time.Now().Truncate(time.Millisecond),
		consumedIDs: map[string]time.Time{},
	}, nil
}

// Grant is a verified and consumed execution token. Use its Action and Parameters, and never values that the agent
// sent separately.
type Grant struct {
	wire.TokenPayload
	Agent string
	// DecisionID is the token's jti. Use it as the idempotency key, and never Entry, which a restore reuses.
	DecisionID string
	tokenText  string
}

// Errors that AcceptToken wraps. Any other error from AcceptToken means that the token could not be checked.
var (
	ErrTokenInvalid = errors.New("the token is invalid")
	ErrTokenUsed    = errors.New("the token has been used")
)

// retentionMargin is how long a token id is retained after expiry, in case the clock moves backward.
const retentionMargin = time.Minute

// maxClockSkew is how far the daemon's clock may be ahead of the executor's.
const maxClockSkew = time.Minute

// AcceptToken verifies that tokenText permits action, and consumes it. It returns a Grant at most once per token.
func (e *Executor) AcceptToken(ctx context.Context, action, tokenText string) (*Grant, error) {
	claims, err := e.verifyToken(ctx, tokenText)
	if err != nil {
		return nil, err
	}
	// The action is checked before the token is consumed, so that a misrouted token remains usable.
	if claims.Action != action {
		return nil, fmt.Errorf("%w: the token's action is not %s", ErrTokenInvalid, action)
	}
	consumeToken := e.Spend
	if consumeToken == nil {
		consumeToken = e.consumeInMemory
		if claims.DecidedAt.Before(e.startedAt) {
			return nil, fmt.Errorf("%w, or may have been: the token was issued before this executor started", ErrTokenUsed)
		}
	}
	isNew, err := consumeToken(ctx, claims.ID, claims.ExpiresAt.Add(retentionMargin))
	switch {
	case err != nil:
		return nil, err
	case !isNew:
		return nil, ErrTokenUsed
	}
	return &Grant{TokenPayload: claims.TokenPayload, Agent: claims.Subject, DecisionID: claims.ID, tokenText: tokenText}, nil
}

func (e *Executor) verifyToken(ctx context.Context, tokenText string) (*token.Claims, error) {
	keys := e.keys.getKeys()
	claims, err := keys.VerifyToken(tokenText, e.deployment, jwt.WithAudience(e.audience))
	if errors.Is(err, token.ErrUnknownKey) {
		if keys, err = e.keys.refreshKeys(ctx); err != nil {
			return nil, err
		}
		claims, err = keys.VerifyToken(tokenText, e.deployment, jwt.WithAudience(e.audience))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrTokenInvalid, err)
	}
	// jwt.WithIssuedAt is not used, because its leeway would also extend the token's lifetime.
	if time.Until(claims.DecidedAt) > maxClockSkew {
		return nil, fmt.Errorf("%w: the token was issued in the future, at %s; check the daemon's clock and this machine's", ErrTokenInvalid, claims.DecidedAt.Format(time.RFC3339))
	}
	return claims, nil
}

func (e *Executor) consumeInMemory(_ context.Context, id string, expiresAt time.Time) (bool, error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if now := time.Now(); now.Sub(e.prunedAt) > time.Minute {
		maps.DeleteFunc(e.consumedIDs, func(_ string, expiresAt time.Time) bool { return now.After(expiresAt) })
		e.prunedAt = now
	}
	_, isConsumed := e.consumedIDs[id]
	e.consumedIDs[id] = expiresAt
	return !isConsumed, nil
}

type grantKey struct{}

// Require is middleware that calls next once for each execution token that permits action. The agent sends the
// token in TokenHeader, and next reads the Grant with GrantIn.
func (e *Executor) Require(action string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grant, err := e.AcceptToken(r.Context(), action, strings.TrimSpace(r.Header.Get(TokenHeader)))
		switch {
		case err == nil:
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), grantKey{}, grant)))
		case errors.Is(err, ErrTokenUsed):
			http.Error(w, err.Error(), http.StatusConflict)
		case errors.Is(err, ErrTokenInvalid):
			http.Error(w, err.Error(), http.StatusForbidden)
		default:
			http.Error(w, "the token could not be checked; send it again", http.StatusServiceUnavailable)
		}
	})
}

// GrantIn returns the grant that Require accepted, or nil.
func GrantIn(ctx context.Context) *Grant {
	grant, _ := ctx.Value(grantKey{}).(*Grant)
	return grant
}

// Report records result as the execution result of grant.
func (e *Executor) Report(ctx context.Context, grant *Grant, result wire.Result) (*wire.Receipt, error) {
	return postResult(ctx, e.connection, "Bearer "+grant.tokenText, grant.Entry, result)
}

// Report records result as the execution result of the permit at entryIndex.
func (a *Agent) Report(ctx context.Context, entryIndex int64, result wire.Result) (*wire.Receipt, error) {
	return postResult(ctx, a.connection, a.authorization, entryIndex, result)
}

func postResult(ctx context.Context, connection *transport.Connection, authorization string, entryIndex int64, result wire.Result) (*wire.Receipt, error) {
	return postJSON[wire.Receipt](ctx, connection, authorization, fmt.Sprintf("%s/%d/result", transport.DecisionsPath, entryIndex), result)
}
