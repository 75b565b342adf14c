package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func TestCheckSignerReportsTheUnmetRequirement(t *testing.T) {
	signals, err := engine.CompileSignals([]wire.ApprovalSpec{
		{Signal: "lead", ResourceID: "target"},
		{Signal: "finance", ResourceID: "target", Role: "cfo", RequiresPasskey: true, NotBy: "parameters.x"},
	})
	require.NoError(t, err)
	expiryTime := time.Unix(1000, 0)
	cfo := &wire.Person{Name: "asha", Aliases: []string{"EMP 17"}, Roles: []wire.Role{wire.Approver, "cfo"}, RoleExpiry: map[wire.Role]time.Time{"cfo": expiryTime}}
	ownRequest := buildRequest(jsonvalue.String("emp  17"))
	for name, c := range map[string]struct {
		query         engine.SignerQuery
		expectedError string
	}{
		"eligible":                 {query: engine.SignerQuery{SignalName: "finance", Request: buildRequest(jsonvalue.String("E-2")), KeyAssurance: engine.KeyUserVerified}},
		"no request and no key":    {query: engine.SignerQuery{SignalName: "finance"}},
		"before the role expires":  {query: engine.SignerQuery{SignalName: "finance", Now: expiryTime.Add(-time.Second)}},
		"notBy of another signal":  {query: engine.SignerQuery{SignalName: "lead", Request: ownRequest}},
		"plain key, whole request": {query: engine.SignerQuery{KeyAssurance: engine.KeyPlain}},
		"not an approver":          {query: engine.SignerQuery{Person: &wire.Person{Name: "ravi"}}, expectedError: "role approver"},
		"expired signal role":      {query: engine.SignerQuery{SignalName: "finance", Now: expiryTime}, expectedError: "role cfo"},
		"expired guard role":       {query: engine.SignerQuery{GuardCode: "G", GuardRole: "cfo", Now: expiryTime}, expectedError: "guard G"},
		"plain key":                {query: engine.SignerQuery{SignalName: "finance", KeyAssurance: engine.KeyPlain}, expectedError: "passkey"},
		"notBy":                    {query: engine.SignerQuery{SignalName: "finance", Request: ownRequest}, expectedError: "parameters.x"},
		"notBy, whole request":     {query: engine.SignerQuery{Request: ownRequest}, expectedError: "parameters.x"},
		"unknown signal":           {query: engine.SignerQuery{SignalName: "legal"}, expectedError: "no approval signal"},
	} {
		c.query.Signals = signals
		if c.query.Person == nil {
			c.query.Person = cfo
		}
		if err := engine.CheckSigner(c.query); c.expectedError == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.expectedError, name)
		}
	}
}
