package wire

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/jsonvalue"
)

// Request is an agent's request for permission to run an action.
type Request struct {
	Action     string
	Target     string
	Parameters jsonvalue.Value
	Signals    jsonvalue.Value
	RequestID  string
	Audience   string
	Session    string
	Approvals  []Envelope
}

// Envelope contains a statement and an SSH or passkey signature over the statement's exact bytes.
type Envelope struct {
	Statement string    `json:"statement"`
	SSHSig    string    `json:"sshsig,omitzero"`
	WebAuthn  Assertion `json:"webauthn,omitzero"`
}

// Assertion is a passkey's signature. Each field is in base64url.
type Assertion struct {
	CredentialID      string `json:"credentialId"`
	AuthenticatorData string `json:"authenticatorData"`
	ClientDataJSON    string `json:"clientDataJSON"`
	Signature         string `json:"signature"`
}

// IsPasskey reports whether e contains a WebAuthn assertion.
func (e *Envelope) IsPasskey() bool { return e.WebAuthn != Assertion{} }

var requestFields = []string{"action", "target", "parameters", "signals", "approvals", "requestId", "audience", "session"}

// ParseRequest parses data, the content of a file or an HTTP body. Its error is a *jsonvalue.Diagnostic.
func ParseRequest(data []byte) (*Request, error) {
	if len(data) > MaxRequestBytes {
		return nil, &jsonvalue.Diagnostic{Code: CodeTooLarge, Message: "a request may be at most 1 MiB; send a reference to large content"}
	}
	text, err := jsonvalue.DecodeBOM(data)
	if err != nil {
		return nil, jsonvalue.ToDiagnostic(err)
	}
	request := new(Request)
	if err := jsonvalue.Decode(text, request); err != nil {
		return nil, err
	}
	return request, nil
}

// Digest returns the digest that an approval signs. It covers every field except Approvals and Session.
func (r *Request) Digest() jsonvalue.Digest {
	// The members are appended directly in canonical order, because this runs for every decision.
	buffer := jsonvalue.AppendQuoted(append(make([]byte, 0, 512), `{"action":`...), r.Action)
	if r.Audience != "" {
		buffer = jsonvalue.AppendQuoted(append(buffer, `,"audience":`...), r.Audience)
	}
	buffer = defaultToEmptyObject(r.Parameters).AppendCanonical(append(buffer, `,"parameters":`...))
	if r.RequestID != "" {
		buffer = jsonvalue.AppendQuoted(append(buffer, `,"requestId":`...), r.RequestID)
	}
	buffer = defaultToEmptyObject(r.Signals).AppendCanonical(append(buffer, `,"signals":`...))
	buffer = jsonvalue.AppendQuoted(append(buffer, `,"target":`...), r.Target)
	return jsonvalue.ComputeDigest(append(buffer, '}'))
}

// AppendJSON appends the whole request, with its parameters and signals in canonical form.
func (r *Request) AppendJSON(buffer []byte) []byte {
	buffer = jsonvalue.AppendQuoted(append(buffer, `{"action":`...), r.Action)
	for _, field := range [...]struct {
		name  string
		value jsonvalue.Value
	}{
		{"target", jsonvalue.String(r.Target)}, {"parameters", r.Parameters}, {"signals", r.Signals},
		{"requestId", jsonvalue.String(r.RequestID)}, {"audience", jsonvalue.String(r.Audience)}, {"session", jsonvalue.String(r.Session)},
	} {
		if field.value.IsPresent() && field.value != jsonvalue.String("") {
			buffer = field.value.AppendCanonical(append(append(append(buffer, `,"`...), field.name...), `":`...))
		}
	}
	if len(r.Approvals) == 0 {
		return append(buffer, '}')
	}
	buffer = append(buffer, `,"approvals":[`...)
	for _, approval := range r.Approvals {
		buffer = jsonvalue.AppendQuoted(append(buffer, `{"statement":`...), approval.Statement)
		if approval.IsPasskey() {
			assertion, _ := jsonvalue.Encode(approval.WebAuthn)
			buffer = assertion.AppendCanonical(append(buffer, `,"webauthn":`...))
		} else {
			buffer = jsonvalue.AppendQuoted(append(buffer, `,"sshsig":`...), approval.SSHSig)
		}
		buffer = append(buffer, "},"...)
	}
	return append(buffer[:len(buffer)-1], "]}"...)
}

// MarshalJSON returns the output of AppendJSON, or jsonvalue.ErrInvalidUTF8 if a string in r is not valid UTF-8.
func (r Request) MarshalJSON() ([]byte, error) {
	if jsonvalue.Array(jsonvalue.String(r.Action), jsonvalue.String(r.Target), r.Parameters, r.Signals, jsonvalue.String(r.RequestID), jsonvalue.String(r.Audience), jsonvalue.String(r.Session)).HasInvalidUTF8() {
		return nil, jsonvalue.ErrInvalidUTF8
	}
	return r.AppendJSON(nil), nil
}

// UnmarshalJSON implements the Unmarshaler interface of encoding/json.
func (r *Request) UnmarshalJSON(text []byte) error { return jsonvalue.Decode(text, r) }

var emptyObject = jsonvalue.Object()

func defaultToEmptyObject(v jsonvalue.Value) jsonvalue.Value {
	if v.IsPresent() {
		return v
	}
	return emptyObject
}

// UnmarshalJSONFrom decodes a request and validates its fields. A null field is treated as absent.
func (r *Request) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var object jsonvalue.Value
	if err := object.UnmarshalJSONFrom(decoder); err != nil {
		return err
	}
	if object.Kind() != jsonvalue.KindObject {
		return newInvalidFieldError("", `a request is a JSON object such as {"action": "expense:reimburse"}`)
	}
	*r = Request{}
	for _, member := range object.Members() {
		if err := r.setField(member.Name, member.Value); err != nil {
			return err
		}
	}
	if r.Action == "" {
		return newInvalidFieldError("action", `"action" is missing; set it to the name of the requested action`)
	}
	return nil
}

func (r *Request) setField(name string, value jsonvalue.Value) (err error) {
	switch name {
	case "action":
		r.Action, err = parseLabel(name, value)
	case "requestId":
		r.RequestID, err = parseLabel(name, value)
	case "audience":
		r.Audience, err = parseLabel(name, value)
	case "session":
		r.Session, err = parseLabel(name, value)
	case "target":
		value, err = requireKind(name, value, jsonvalue.KindString)
		r.Target = value.Text()
	case "parameters":
		r.Parameters, err = requireKind(name, value, jsonvalue.KindObject)
	case "signals":
		r.Signals, err = requireKind(name, value, jsonvalue.KindObject)
	case "approvals":
		r.Approvals, err = parseEnvelopes(value)
	default:
		suggestion := hint.SuggestName(name, requestFields, "the valid fields are "+strings.Join(requestFields, ", "))
		err = &jsonvalue.Diagnostic{Code: jsonvalue.CodeUnknownField, Message: fmt.Sprintf("a request has no field %s; %s", hint.QuoteText(name), suggestion)}
	}
	return err
}

func requireKind(name string, value jsonvalue.Value, kind jsonvalue.Kind) (jsonvalue.Value, error) {
	switch {
	case !value.IsPresent():
		return jsonvalue.Value{}, nil
	case value.Kind() != kind:
		return jsonvalue.Value{}, newInvalidFieldError(name, fmt.Sprintf("%q must be a JSON %s, not a JSON %s", name, kind, value.Kind()))
	}
	return value, nil
}

func parseLabel(name string, value jsonvalue.Value) (string, error) {
	value, err := requireKind(name, value, jsonvalue.KindString)
	if value.IsPresent() && (value.Text() == "" || len(value.Text()) > MaxLabelBytes) {
		return "", newInvalidFieldError(name, fmt.Sprintf("%q must be 1 to %d bytes long", name, MaxLabelBytes))
	}
	return value.Text(), err
}

func parseEnvelopes(value jsonvalue.Value) ([]Envelope, error) {
	value, err := requireKind("approvals", value, jsonvalue.KindArray)
	if len(value.Items()) > MaxApprovals {
		return nil, &jsonvalue.Diagnostic{Code: jsonvalue.CodeLimitExceeded, Message: fmt.Sprintf("a request may contain at most %d approvals", MaxApprovals)}
	}
	var envelopes []Envelope
	for _, item := range value.Items() {
		statement := item.Get("statement")
		signature := item.Get("sshsig")
		envelope := Envelope{Statement: statement.Text(), SSHSig: signature.Text()}
		hasSignature := signature.Kind() == jsonvalue.KindString
		if !hasSignature {
			decodeErr := jsonvalue.Decode(item.Get("webauthn").AppendCanonical(nil), &envelope.WebAuthn)
			hasSignature = decodeErr == nil && envelope.IsPasskey()
		}
		if len(item.Members()) != 2 || statement.Kind() != jsonvalue.KindString || !hasSignature {
			return nil, newInvalidFieldError("approvals", `each approval must have exactly two members: the string "statement", and either the string "sshsig" or the object "webauthn"`)
		}
		envelopes = append(envelopes, envelope)
	}
	return envelopes, err
}

func newInvalidFieldError(name, message string) *jsonvalue.Diagnostic {
	return &jsonvalue.Diagnostic{Code: jsonvalue.CodeInvalidField, Pointer: strings.TrimSuffix("/"+name, "/"), Message: message}
}
