package console

import (
	"encoding/base64"
	"net/url"

	"github.com/go-webauthn/webauthn/protocol"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

type enrollmentPage struct {
	Name    string
	Passkey *approvals.Passkey
	// ProposalURL opens the proposal form with Name and Passkey filled in.
	ProposalURL string
	Algorithms  []int
}

// showEnrollmentForm shows the form that creates a passkey. Creating a passkey grants no access and stores no state.
func (rc *requestContext) showEnrollmentForm() error {
	var body enrollmentPage
	for _, algorithm := range approvals.PasskeyAlgorithms {
		body.Algorithms = append(body.Algorithms, int(algorithm))
	}
	return rc.showPage("enroll", page{Title: "Create a passkey", Body: body})
}

// showCreatedPasskey parses a new credential and shows its public key. The challenge is not verified, because the
// attestation authorizes nothing: each signature proves possession of the key, and the checker verifies its owner.
func (rc *requestContext) showCreatedPasskey() error {
	if err := rc.parseForm(); err != nil {
		return err
	}
	var response protocol.AuthenticatorAttestationResponse
	response.ClientDataJSON, _ = base64.RawURLEncoding.DecodeString(rc.getField("clientDataJSON"))
	response.AttestationObject, _ = base64.RawURLEncoding.DecodeString(rc.getField("attestationObject"))
	attestation, err := response.Parse()
	if err != nil || attestation.CollectedClientData.Origin != rc.site.Origin {
		return wire.Problemf(jsonvalue.CodeInvalidField, "the browser did not create a passkey for %s; try again", rc.site.Origin)
	}
	authData := attestation.AttestationObject.AuthData
	if !authData.Flags.UserVerified() {
		return wire.Problemf(jsonvalue.CodeInvalidField, "the passkey does not perform user verification; use a device that requires a PIN, a fingerprint or face recognition")
	}
	passkey, err := approvals.NewPasskey(rc.site, authData.AttData.CredentialID, authData.AttData.CredentialPublicKey)
	if err != nil {
		return wire.Problemf(jsonvalue.CodeInvalidField, "%v", err)
	}
	proposalURL := rc.site.Origin + rc.basePath + "/propose?" + url.Values{"name": {rc.getField("name")}, "key": {passkey.String()}}.Encode()
	return rc.showPage("enrolled", page{Title: "Your passkey", Body: enrollmentPage{Name: rc.getField("name"), Passkey: passkey, ProposalURL: proposalURL}})
}
