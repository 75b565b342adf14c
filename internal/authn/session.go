package authn

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/memory"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// SessionLifetime is how long a browser can read after one login.
const SessionLifetime = 12 * time.Hour

// No decision reads these tables, and a restore starts with both empty.
var (
	// sessionTable maps the hash of a session token to its loginSession.
	sessionTable = store.Table{Name: "sessions"}
	// counterTable maps a passkey's fingerprint to the highest signature counter that it has sent.
	counterTable = store.Table{Name: "counters"}
)

type loginSession struct {
	KeyFingerprint string    `json:"key"`
	ExpiresAt      time.Time `json:"expiresAt"`
	// LoginNonce is the nonce of the login statement. An ended session is stored until it expires, so that
	// the statement cannot start a second session.
	LoginNonce wire.ID `json:"login"`
	// LogSize is the size of the log when the session started. A later clock reset ends the session.
	LogSize int64 `json:"logSize,omitzero"`
	IsEnded bool  `json:"ended,omitzero"`
}

var errSessionEnded = wire.Problemf(wire.CodeUnauthenticated, "your session has ended; sign in again")

func (s *loginSession) getPerson(view *statemachine.View) (*wire.Person, error) {
	person, err := view.State.GetKeyOwner(s.KeyFingerprint)
	// A session that was started while the clock was ahead must not outlast SessionLifetime.
	remainingLifetime := s.ExpiresAt.Sub(view.GetClock())
	isExpired := remainingLifetime <= 0 || remainingLifetime > SessionLifetime+ledger.MaxClockLag
	resetIndex := view.State.GetRestoreIndex()
	isReset := resetIndex > 0 && resetIndex >= s.LogSize
	if err != nil || s.IsEnded || isExpired || isReset {
		return nil, errSessionEnded
	}
	return person, nil
}

// CheckPasskeyCounter rejects a passkey signature whose counter has not increased, because the key may have
// been cloned. It returns the writes that store the new counter. A synced passkey always sends 0.
func CheckPasskeyCounter(reader store.Reader, signedStatement *approvals.Signed) ([]store.Write, error) {
	if !signedStatement.IsPasskey {
		return nil, nil
	}
	key := []byte(signedStatement.KeyFingerprint)
	storedValue, err := reader.Get(counterTable, key)
	switch {
	case err != nil || storedValue == nil && signedStatement.Counter == 0:
		return nil, err
	case storedValue != nil && int64(signedStatement.Counter) <= ledger.DecodeInt64(storedValue):
		return nil, wire.Problemf(wire.CodeStatementInvalid, "the passkey's counter changed from %d to %d, so the passkey may have been cloned; if a retry fails too, revoke the passkey", ledger.DecodeInt64(storedValue), signedStatement.Counter)
	}
	return []store.Write{{Table: counterTable, Key: key, Value: ledger.EncodeInt64(int64(signedStatement.Counter))}}, nil
}

// NewLoginStatement returns the statement that a passkey signs to start a session.
func (a *Authenticator) NewLoginStatement() approvals.Statement {
	statement := approvals.Statement{Type: approvals.TypeLogin}
	statement.SetHeaderFields(a.config.Sequencer.GetSnapshot().Deployment, statemachine.AnySigner, a.config.Clock(), approvals.MaxLifetime)
	return statement
}

// StartSession exchanges loginEnvelope, once, for a read-only session token.
func (a *Authenticator) StartSession(ctx context.Context, loginEnvelope wire.Envelope) (sessionToken string, err error) {
	// Anyone can send a login, so it is verified before a write transaction starts.
	var session loginSession
	signedStatement, err := a.config.Sequencer.Read(ctx, func(view *statemachine.View, _ *ledger.Log) (*approvals.Signed, error) {
		signedStatement, err := view.State.VerifyEnvelope(loginEnvelope)
		if err != nil {
			return nil, wire.Problemf(wire.CodeUnauthenticated, "%v", err)
		}
		session = loginSession{KeyFingerprint: signedStatement.KeyFingerprint, ExpiresAt: view.GetClock().Add(SessionLifetime), LoginNonce: signedStatement.Nonce, LogSize: view.Index}
		_, err = view.State.AuthenticatePerson(signedStatement, view.GetClock())
		return signedStatement, err
	})
	if err != nil {
		return "", err
	}
	sessionToken = rand.Text()
	startTime := session.ExpiresAt.Add(-SessionLifetime)
	return sessionToken, a.config.Store.Update(ctx, func(writer store.Writer) error {
		writes, err := CheckPasskeyCounter(writer, signedStatement)
		if err != nil {
			return err
		}
		err = writer.Scan(sessionTable, nil, nil, func(key, storedValue []byte) error {
			var otherSession loginSession
			if jsonvalue.Decode(storedValue, &otherSession) != nil || otherSession.ExpiresAt.Before(startTime) {
				writes = append(writes, store.Write{Table: sessionTable, Key: bytes.Clone(key)})
			} else if otherSession.LoginNonce == session.LoginNonce {
				return wire.Problemf(wire.CodeUnauthenticated, "the login statement has already been used; sign in again")
			}
			return nil
		})
		if err != nil {
			return err
		}
		if err := store.ApplyWrites(writer, writes); err != nil {
			return err
		}
		return saveSession(writer, sessionToken, session)
	})
}

func saveSession(writer store.Writer, sessionToken string, session loginSession) error {
	storedValue, err := json.Marshal(session)
	if err != nil {
		return err
	}
	return writer.Put(sessionTable, []byte(wire.HashToken(sessionToken)), storedValue)
}

// AuthenticateSession checks sessionToken, and returns the person whose session it is.
func (a *Authenticator) AuthenticateSession(ctx context.Context, sessionToken string) (Caller, *wire.Person, error) {
	caller := Caller{session: new(loginSession)}
	person, err := a.config.Sequencer.Read(ctx, func(view *statemachine.View, log *ledger.Log) (*wire.Person, error) {
		storedValue, err := log.Get(sessionTable, []byte(wire.HashToken(sessionToken)))
		if err != nil {
			return nil, err
		}
		if jsonvalue.Decode(storedValue, caller.session) != nil {
			return nil, errSessionEnded
		}
		return caller.IdentifyPerson(view)
	})
	if err != nil {
		return Caller{}, nil, err
	}
	caller.client = memory.Client{Kind: memory.Person, Name: person.Name}
	return caller, person, nil
}

// EndSession invalidates sessionToken.
func (a *Authenticator) EndSession(ctx context.Context, sessionToken string) error {
	caller, _, err := a.AuthenticateSession(ctx, sessionToken)
	if err != nil {
		return err
	}
	caller.session.IsEnded = true
	return a.config.Store.Update(ctx, func(writer store.Writer) error { return saveSession(writer, sessionToken, *caller.session) })
}
