package wire

import (
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// Source is the document that configures an external system as the authority for some signals.
type Source struct {
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
	// URL is a template with the placeholder {subject}, and {parameters.…} for each parameter that a policy lists.
	URL string `json:"url"`
	// Claims maps each claim name to a JSON Pointer into the response body.
	Claims map[string]string `json:"claims"`
	// PublicKey, if set, is the Ed25519 key that must sign each response.
	PublicKey []byte `json:"publicKey,omitzero"`
	// TokenVariable is the name of the daemon's environment variable that contains a bearer token.
	TokenVariable string `json:"tokenFrom,omitzero"`
}

// SourceResponse is a source's response, as recorded in the ledger.
type SourceResponse struct {
	Source      string    `json:"source"`
	URL         string    `json:"url"`
	RequestedAt time.Time `json:"asked"`
	// Claims contains only the claims that the Source document declares.
	Claims  jsonvalue.Value `json:"claims,omitzero"`
	Failure string          `json:"failure,omitzero"`
	// Body and Signature are stored for a signed response, so that an auditor can verify it.
	Body      string `json:"body,omitzero"`
	Signature []byte `json:"signature,omitzero"`
}

// HTTP headers of a request to a source that signs its responses, and of the response.
const (
	RequestLineHeader = "Parmana-Question"
	SignatureHeader   = "Parmana-Signature"
)

// FormatRequestLine returns RequestedAt and URL on one line, which is the value of RequestLineHeader.
func (r *SourceResponse) FormatRequestLine() string {
	return r.RequestedAt.UTC().Format("2006-01-02T15:04:05.000Z") + " " + r.URL
}

// BuildSignedMessage returns the message that a source signs, which binds body to requestLine.
func BuildSignedMessage(requestLine string, body []byte) []byte {
	return append([]byte("parmana source answer\n"+requestLine+"\n"), body...)
}

// ExtractClaims returns an object with each claim in s.Claims that is present in the response body.
func (s *Source) ExtractClaims(body []byte) (jsonvalue.Value, error) {
	text, err := jsonvalue.DecodeBOM(body)
	if err != nil {
		return jsonvalue.Value{}, err
	}
	response, err := jsonvalue.Parse(text)
	var claims []jsonvalue.Member
	for claim, pointer := range s.Claims {
		if value := response.ResolvePointer(pointer); value.IsPresent() {
			claims = append(claims, jsonvalue.NewMember(claim, value))
		}
	}
	return jsonvalue.Object(claims...), err
}

// SourcedSignal is a signal value fetched from a source.
type SourcedSignal struct {
	Fact        string          `json:"fact"`
	Source      string          `json:"source"`
	Value       jsonvalue.Value `json:"value"`
	RequestedAt time.Time       `json:"asked"`
}
