package approvals_test

import (
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
)

func ExampleVerifyEnvelope() {
	key, _, err := approvals.GenerateKey(nil)
	if err != nil {
		panic(err)
	}
	statement := approvals.Statement{Type: approvals.TypeLogin}
	statement.SetHeaderFields("sha256:DEPLOYMENT", "asha", time.Now(), approvals.MaxLifetime)
	envelope, err := approvals.SignStatement(statement, key)
	if err != nil {
		panic(err)
	}

	signed, err := approvals.VerifyEnvelope(envelope)
	if err != nil {
		panic(err)
	}
	fmt.Println(signed.Signer, signed.KeyFingerprint == ssh.FingerprintSHA256(key.PublicKey()))

	envelope.Statement += " "
	_, err = approvals.VerifyEnvelope(envelope)
	fmt.Println(err)
	// Output:
	// asha true
	// the signature does not match the statement's exact text
}
