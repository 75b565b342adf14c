// Package ledger implements the append-only log of Parmana's decisions and configuration changes.
//
// Each entry is one line of JSON. The entries' exact bytes are the leaves of an RFC 6962 Merkle tree, and every
// commit stores a checkpoint of that tree as a C2SP signed note. Entry 0 is canonical JSON that contains the
// format, the founders and the log key; its digest is the deployment id.
//
// The log key proves only that the operator signed a sequence of entries. The people's signatures in the entries
// prove that the sequence was authorized.
package ledger

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"slices"
	"time"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

const (
	// Format is the version of the entries' layout.
	Format = 2
	// Semantics is the version of the decision rules. It never decreases.
	Semantics = semantics.CurrentVersion
	// MaxEntryBytes is the largest entry that readers of an export accept. Input limits keep entries well below it.
	MaxEntryBytes = 16 << 20
)

// Entry is one record of the log. Exactly one payload field, the fields after ClockTime, is set.
type Entry struct {
	Index int64     `json:"entry"`
	Time  time.Time `json:"time"`
	// ClockTime is the host's clock, in a freeze, a revocation or a key replacement that was made while the clock
	// was wrong. The statements in the entry are checked against it.
	ClockTime      time.Time        `json:"clock,omitzero"`
	Genesis        *Genesis         `json:"genesis,omitzero"`
	Upgrade        *Upgrade         `json:"upgrade,omitzero"`
	ClockReset     *ClockReset      `json:"clockReset,omitzero"`
	KeyReplacement *KeyReplacement  `json:"keyReplacement,omitzero"`
	Restore        *Restore         `json:"restore,omitzero"`
	Rotation       *Rotation        `json:"rotation,omitzero"`
	Statement      *wire.Submission `json:"act,omitzero"`
	Result         *Result          `json:"result,omitzero"`
	Turn           *Turn            `json:"turn,omitzero"`
	Review         *Review          `json:"review,omitzero"`
	Decision       *Decision        `json:"decision,omitzero"`
}

// EntryType identifies the payload field of an Entry. The values are never stored. A switch on an EntryType
// names every value and has no default, so that the exhaustive linter reports a missing case.
type EntryType uint8

// The entry types. EntryInvalid is the type of an entry with zero or several payload fields.
const (
	EntryInvalid EntryType = iota
	EntryGenesis
	EntryUpgrade
	EntryClockReset
	EntryKeyReplacement
	EntryRestore
	EntryRotation
	EntryStatement
	EntryResult
	EntryTurn
	EntryReview
	EntryDecision
)

// GetType returns the type of the entry's payload.
func (e *Entry) GetType() EntryType {
	isSetByType := [...]bool{
		EntryGenesis:        e.Genesis != nil,
		EntryUpgrade:        e.Upgrade != nil,
		EntryClockReset:     e.ClockReset != nil,
		EntryKeyReplacement: e.KeyReplacement != nil,
		EntryRestore:        e.Restore != nil,
		EntryRotation:       e.Rotation != nil,
		EntryStatement:      e.Statement != nil,
		EntryResult:         e.Result != nil,
		EntryTurn:           e.Turn != nil,
		EntryReview:         e.Review != nil,
		EntryDecision:       e.Decision != nil,
	}
	index := slices.Index(isSetByType[:], true)
	if index < 0 || slices.Contains(isSetByType[index+1:], true) {
		return EntryInvalid
	}
	return EntryType(index)
}

// Genesis is the payload of entry 0, which initializes a deployment.
type Genesis struct {
	FormatVersion    int           `json:"format"`
	SemanticsVersion int           `json:"semantics"`
	LogKey           string        `json:"logKey"` // a note verifier key
	Founders         []wire.Person `json:"founders"`
}

// Restore marks a restore point: the earlier entries come from a backup, and any entries written after that backup
// were lost.
type Restore struct{}

// Result records the execution result of a permit.
type Result struct {
	DecisionIndex int64  `json:"decision"`
	Agent         string `json:"agent"`
	Action        string `json:"action"`
	wire.Result
	// Reporter identifies the reporter. Digest is the digest of the tool's response, if the reporter is the gateway.
	Reporter Reporter         `json:"by"`
	Digest   jsonvalue.Digest `json:"digest,omitzero"`
	// VoidIndex is set on a done that contradicts a void. It is the index of the entry that voided the permit.
	VoidIndex int64 `json:"afterVoid,omitzero"`
}

// Reporter identifies the component that reported a Result.
type Reporter string

// The reporters. An executor is the bearer of the permit's execution token.
const (
	ByAgent    Reporter = "agent"
	ByExecutor Reporter = "executor"
	ByGateway  Reporter = "gateway"
)

// Decision records a request and its response.
type Decision struct {
	Agent    string                `json:"agent"`
	Action   string                `json:"action"`
	Digest   jsonvalue.Digest      `json:"digest"`
	Response wire.DecisionResponse `json:"answer"`
	// Subjects lists the resources that the policy's approval signals identify, so that the log is readable without
	// the policy.
	Subjects []wire.ResourceRef `json:"subjects,omitempty"`
	// OpenedAtIndex is the index of the entry that opened the pending request that this request repeats, or 0.
	OpenedAtIndex int64 `json:"asked,omitzero"`
	// SignedBy lists the signatures on which a permit depends.
	SignedBy []Signature `json:"signedBy,omitempty"`
	// Sources lists the source requests and their responses.
	Sources []wire.SourceResponse `json:"sources,omitempty"`
	// Effect is the tool's effect if the action is in a catalog. MonitoredGuards lists the matching guards in monitor mode.
	Effect          wire.ToolEffect   `json:"effect,omitzero"`
	MonitoredGuards []wire.GuardMatch `json:"monitored,omitempty"`
	// ZoneOffsets records the UTC offsets that guards used, because time zone databases change.
	ZoneOffsets []ZoneOffset `json:"zones,omitempty"`
	// Request is the last field, so that the other fields can be parsed without it.
	Request *wire.Request `json:"request,omitzero"`
	// RequestJSON optionally caches the output of Request.AppendJSON, so that the single writer does not encode the
	// request.
	RequestJSON []byte `json:"-"`
}

// Signature references an approval in the entry at EntryIndex or, if EntryIndex is 0, in the decision's request.
type Signature struct {
	wire.Signature
	EntryIndex int64 `json:"entry,omitzero"`
	// HasOpenParameters is true if the approval does not bind the request's other parameters.
	HasOpenParameters bool `json:"open,omitzero"`
	// SourceFactsIndex is the index of the entry whose source responses the signer saw, or 0 for the entry that opened
	// the request.
	SourceFactsIndex int64 `json:"factsFrom,omitzero"`
}

// AppendJSON appends the entry's JSON encoding to out.
func (e *Entry) AppendJSON(out []byte) ([]byte, error) {
	if e.Genesis != nil {
		value, err := jsonvalue.Encode(e)
		return value.AppendCanonical(out), err
	}
	buffer := bytes.NewBuffer(out)
	if e.Decision == nil || e.Decision.RequestJSON == nil {
		err := json.MarshalWrite(buffer, e)
		return buffer.Bytes(), err
	}
	// request is the last field of the entry's last field, so it is inserted before the two closing braces.
	entry := *e
	decision := *e.Decision
	entry.Decision = &decision
	decision.Request = nil
	if err := json.MarshalWrite(buffer, &entry); err != nil {
		return nil, err
	}
	buffer.Truncate(buffer.Len() - len("}}"))
	buffer.WriteString(`,"request":`)
	buffer.Write(decision.RequestJSON)
	buffer.WriteString("}}")
	return buffer.Bytes(), nil
}

// DecodeEntry parses the entry in text.
func DecodeEntry(text []byte) (*Entry, error) {
	entry, request, err := SplitEntry(text)
	if err == nil && entry.Decision != nil {
		entry.Decision.Request = new(wire.Request)
		err = jsonvalue.Decode(request, entry.Decision.Request)
	}
	return entry, err
}

// DecodeSummary parses the entry in text, except for a decision's request.
func DecodeSummary(text []byte) (*Entry, error) {
	entry, _, err := SplitEntry(text)
	return entry, err
}

// RawRequest is the text of a decision's request.
type RawRequest []byte

// DecodeWithoutApprovals parses the request without its approvals, which are most of its bytes. hasApprovals reports
// whether the request has approvals.
func (text RawRequest) DecodeWithoutApprovals() (request *wire.Request, hasApprovals bool, err error) {
	const approvalsPrefix = `,"approvals":`
	if valueOffset := findValueOffset(text, approvalsPrefix, 1); valueOffset > 0 {
		text = slices.Concat(text[:valueOffset-len(approvalsPrefix)], []byte("}"))
		hasApprovals = true
	}
	request = new(wire.Request)
	return request, hasApprovals, jsonvalue.Decode(text, request)
}

// SplitEntry parses the entry in text, and returns a decision's request unparsed.
func SplitEntry(text []byte) (entry *Entry, request RawRequest, err error) {
	if valueOffset := findValueOffset(text, `,"request":`, 2); valueOffset > 0 && bytes.HasSuffix(text, []byte("}}")) {
		text, request = slices.Concat(text[:valueOffset], []byte("null}}")), text[valueOffset:len(text)-2]
	}
	entry = new(Entry)
	if err := jsonvalue.Decode(text, entry); err != nil {
		return nil, nil, err
	}
	entryType := entry.GetType()
	if entryType == EntryInvalid {
		return nil, nil, errors.New("an entry must have exactly one payload field, such as decision or act")
	}
	if (entryType == EntryDecision) != (request != nil) {
		return nil, nil, errors.New("request must be the last field of a decision, and is invalid in any other entry")
	}
	return entry, request, nil
}

// findValueOffset returns the offset in text of the value after memberPrefix at the object depth targetDepth, or 0.
// Quotes inside a string are escaped, so the scan tracks only strings and depth.
func findValueOffset(text []byte, memberPrefix string, targetDepth int) int {
	for offset, depth := 0, 0; offset < len(text); offset++ {
		switch text[offset] {
		case '{':
			depth++
		case '}':
			depth--
		case ',':
			if depth == targetDepth && bytes.HasPrefix(text[offset:], []byte(memberPrefix)) {
				return offset + len(memberPrefix)
			}
		case '"':
			offset += findStringEnd(text[offset+1:]) + 1
		}
	}
	return 0
}

// findStringEnd returns the offset of the closing quote in text, which starts after a JSON string's opening quote.
func findStringEnd(text []byte) int {
	for offset := 0; ; offset++ {
		quoteOffset := bytes.IndexByte(text[offset:], '"')
		if quoteOffset < 0 {
			return len(text)
		}
		offset += quoteOffset
		if offset == 0 || text[offset-1] != '\\' || (offset-len(bytes.TrimRight(text[:offset], `\`)))%2 == 0 {
			return offset
		}
	}
}

// DecodeGenesis parses entry 0, and rejects a ledger whose version this program does not implement.
func DecodeGenesis(text []byte) (*Entry, error) {
	// The versions are parsed first, ignoring unknown fields, because a newer format may add fields.
	var versions struct {
		Genesis struct {
			Format    int `json:"format"`
			Semantics int `json:"semantics"`
		} `json:"genesis"`
	}
	if err := json.Unmarshal(text, &versions); err != nil || versions.Genesis.Format < 1 || versions.Genesis.Semantics < 1 {
		return nil, errors.New("entry 0 is not the genesis entry of a Parmana ledger")
	}
	if genesisVersions := versions.Genesis; genesisVersions.Format > Format || genesisVersions.Semantics > Semantics {
		return nil, NewVersionError(genesisVersions.Format, genesisVersions.Semantics)
	}
	return DecodeEntry(text)
}

// ZoneOffset is the UTC offset of Zone at decision time, in seconds east of UTC.
type ZoneOffset struct {
	Zone    string `json:"zone"`
	Seconds int    `json:"seconds"`
}
