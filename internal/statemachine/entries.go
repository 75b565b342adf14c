package statemachine

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

// readDecisionSummary returns the decision entry at index without its request, which may be large. After a failed
// read it returns an empty decision, never nil.
func (v *View) readDecisionSummary(index int64) *ledger.Entry {
	return v.requireDecision(index, v.readSummary(index))
}

// readSummary returns the entry at index, without its request if it is a decision. It may return nil after a
// failed read.
func (v *View) readSummary(index int64) *ledger.Entry {
	return v.memoize(&v.getMemo().summaries, index, func() *ledger.Entry { return v.readEntry(index, ledger.DecodeSummary) })
}

// readRequest parses the request of the decision at index.
func (v *View) readRequest(index int64) *wire.Request {
	return v.requireDecision(index, v.readEntry(index, ledger.DecodeEntry)).Decision.Request
}

func (v *View) requireDecision(index int64, entry *ledger.Entry) *ledger.Entry {
	if entry == nil || entry.Decision == nil {
		v.recordFailure(fmt.Errorf("entry %d is not a decision", index))
		return &ledger.Entry{Decision: &ledger.Decision{Request: new(wire.Request)}}
	}
	return entry
}

// readPermitCandidate returns the result of decodePermitCandidate for the entry at index. After a failed read it
// returns an empty entry, never nil.
func (v *View) readPermitCandidate(index int64) *ledger.Entry {
	if entry := v.memoize(&v.getMemo().permits, index, func() *ledger.Entry { return v.readEntry(index, decodePermitCandidate) }); entry != nil {
		return entry
	}
	return new(ledger.Entry)
}

// decodePermitCandidate parses only what a result or a void needs of an entry that a caller names as a permit.
// A permit's request has only Audience and RequestID, another decision has no request, and any other entry is empty.
func decodePermitCandidate(text []byte) (*ledger.Entry, error) {
	if isDecision, err := isDecisionEntry(text); !isDecision {
		return new(ledger.Entry), err
	}
	entry, rawRequest, err := ledger.SplitEntry(text)
	if err != nil || !entry.Decision.Response.IsPermit() {
		return entry, err
	}
	var labels struct {
		Audience  string `json:"audience"`
		RequestID string `json:"requestId"`
	}
	// The request was checked for duplicate names when it was recorded, and the check allocates for each name.
	err = json.Unmarshal(rawRequest, &labels, jsontext.AllowDuplicateNames(true))
	entry.Decision.Request = &wire.Request{Audience: labels.Audience, RequestID: labels.RequestID}
	return entry, err
}

// isDecisionEntry reads text only as far as the name of its payload field.
func isDecisionEntry(text []byte) (bool, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	if _, err := decoder.ReadToken(); err != nil {
		return false, err
	}
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return false, err
		}
		if name := token.String(); name != "entry" && name != "time" && name != "clock" {
			return name == "decision", nil
		}
		if err := decoder.SkipValue(); err != nil {
			return false, err
		}
	}
}

// readEntry parses the entry at index with decode. After a failed read it returns an empty entry, never nil.
// A sequenced Txn calls it only for results and rotations, whose size is bounded.
func (v *View) readEntry(index int64, decode func([]byte) (*ledger.Entry, error)) (entry *ledger.Entry) {
	text, err := v.Records.ReadEntry(index)
	if err == nil {
		entry, err = decode(text)
	}
	v.recordFailure(err)
	if err != nil {
		return new(ledger.Entry)
	}
	if entry.Result == nil && entry.Rotation == nil && entry.KeyReplacement == nil {
		reportOperation("parse an entry")
	}
	return entry
}
