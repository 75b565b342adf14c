package authn

import (
	"sync"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/wire"
)

// maxCachedLogins is the number of logins at which a loginCache is cleared.
const maxCachedLogins = 256

// loginCache stores the statements of login envelopes whose signatures are valid, because a client sends one login
// with many requests. It stores no authorization: the key, the person and the expiry are checked for each request.
type loginCache struct {
	mutex                sync.Mutex
	statementsByEnvelope map[wire.Envelope]*approvals.Signed
}

func (c *loginCache) verifyEnvelope(envelope wire.Envelope) (*approvals.Signed, error) {
	c.mutex.Lock()
	statement := c.statementsByEnvelope[envelope]
	c.mutex.Unlock()
	if statement != nil {
		return statement, nil
	}
	return approvals.VerifyEnvelope(envelope)
}

// addLogin is called only for an enrolled person's login, so that no other caller can evict one.
func (c *loginCache) addLogin(envelope wire.Envelope, statement *approvals.Signed) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.statementsByEnvelope == nil || len(c.statementsByEnvelope) >= maxCachedLogins {
		c.statementsByEnvelope = map[wire.Envelope]*approvals.Signed{}
	}
	c.statementsByEnvelope[envelope] = statement
}
