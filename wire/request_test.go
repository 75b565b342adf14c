package wire_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func parseRequest(t *testing.T, text string) *wire.Request {
	t.Helper()
	parsedRequest, err := wire.ParseRequest([]byte(text))
	require.NoError(t, err, text)
	return parsedRequest
}

func TestRequestDigestIsIndependentOfFileEncoding(t *testing.T) {
	data, err := os.ReadFile("../testdata/worked-example/request.json")
	require.NoError(t, err)
	utf16Bytes, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(data)
	require.NoError(t, err)
	originalText := string(data)
	for _, text := range []string{originalText, "\ufeff" + originalText, string(utf16Bytes), strings.ReplaceAll(originalText, "\n", "\r\n"), strings.Replace(originalText, "4800", "4.8e3", 1)} {
		assert.EqualValues(t, "sha256:d57b69ec8d599bda771208f731910ce8d95dea8bc1afd728f8d733ff4b7f00eb", parseRequest(t, text).Digest())
	}
}

func TestRequestDigestExcludesOnlyApprovalsAndSession(t *testing.T) {
	const signedMembers = `"action": "a", "target": "t", "parameters": {"p": 1}, "signals": {"s": 2}, "requestId": "r", "audience": "x"`
	completeRequest := parseRequest(t, `{`+signedMembers+`, "session": "s", "approvals": [{"statement": "1", "sshsig": "2"}]}`)
	assert.Equal(t, parseValue(t, `{`+signedMembers+`}`).Digest(), completeRequest.Digest())
	assert.Equal(t, parseValue(t, `{"action": "a", "target": "", "parameters": {}, "signals": {}}`).Digest(), parseRequest(t, `{"action": "a", "signals": null}`).Digest())
	assert.Equal(t, completeRequest, parseRequest(t, string(completeRequest.AppendJSON(nil))))
}

func TestParseRequestRejectsMalformedInput(t *testing.T) {
	for text, expected := range map[string]string{
		`[]`:                                  "a request is a JSON object",
		`{}`:                                  `"action" is missing`,
		`{"action": 1}`:                       `"action" must be a JSON string`,
		`{"action": "a", "parameter": {}}`:    "did you mean parameters?",
		`{"action": "a", "policyId": "lax"}`:  `no field "policyId"`,
		`{"action": "a", "requestId": ""}`:    "1 to 256 bytes",
		`{"action": "a", "approvals": ["x"]}`: "exactly two members",
		`{"action": "a", "approvals": [` + strings.Repeat("1,", 16) + `1]}`: "at most 16 approvals",
		`{"action": "a"}` + strings.Repeat(" ", wire.MaxRequestBytes):       "at most 1 MiB",
	} {
		_, err := wire.ParseRequest([]byte(text))
		assert.ErrorContains(t, err, expected)
	}
}

func TestOnlyPermitHas2xxStatus(t *testing.T) {
	for expected, response := range map[int]wire.DecisionResponse{
		200: {Outcome: wire.Approve}, 428: {Outcome: wire.Pending}, 403: {},
		409: {Outcome: wire.Reject, Code: wire.CodeApprovalUsed, Original: &wire.DecisionResponse{Outcome: wire.Approve}},
	} {
		assert.Equal(t, expected, response.HTTPStatus())
		assert.Equal(t, expected == 200, response.IsPermit())
	}
}

func TestParseIDAndParseDuration(t *testing.T) {
	timestamp := time.UnixMilli(1_800_000_000_123)
	id, err := wire.ParseID(wire.DeriveID(timestamp, [10]byte{0xFF, 0xFF, 0xFF}).String())
	require.NoError(t, err)
	assert.True(t, timestamp.Equal(id.Time()))
	for _, text := range []string{"", "550e8400-e29b-41d4-a716-446655440000", strings.ReplaceAll(id.String(), "-", "")} {
		_, err := wire.ParseID(text)
		assert.ErrorContains(t, err, "version 7 UUID")
	}
	week, err := wire.ParseDuration("7d")
	require.NoError(t, err)
	assert.Equal(t, "168h", week.String())
	for _, text := range []string{"7", "0h", "-1h", "1.5d", "99999d"} {
		_, err := wire.ParseDuration(text)
		assert.Error(t, err, text)
	}
}

func FuzzRequestRoundTrip(f *testing.F) {
	f.Add([]byte(`{"action": "a", "target": "", "parameters": {"n": 4.8e3, "k": [null]}, "signals": {"s": true}, "requestId": "1", "audience": "x", "session": "y",
		"approvals": [{"statement": "{}", "sshsig": ""}, {"statement": "", "webauthn": {"credentialId": "a", "signature": "b"}}]}`))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		request, err := wire.ParseRequest(data)
		if err != nil {
			require.NotEmpty(t, jsonvalue.ToDiagnostic(err).Message)
			return
		}
		// The ledger stores this encoding, so an audit depends on the round trip.
		reparsedRequest, err := wire.ParseRequest(request.AppendJSON(nil))
		require.NoError(t, err)
		require.Equal(t, request.Digest(), reparsedRequest.Digest())
		require.Equal(t, request.Approvals, reparsedRequest.Approvals)
		require.Equal(t, request.Session, reparsedRequest.Session)
	})
}

func parseValue(t *testing.T, text string) jsonvalue.Value {
	t.Helper()
	value, err := jsonvalue.Parse([]byte(text))
	require.NoError(t, err)
	return value
}
