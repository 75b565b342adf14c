package statemachine

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// MaxOpenRequests is the maximum number of open pending requests per agent.
const MaxOpenRequests = 1000

// pendingRecord is a request that requires approval. Its status is never stored: it is derived from the time, the
// consumed nonces and the currently valid signatures.
type pendingRecord struct {
	ID     wire.ID          `json:"id"`
	Agent  string           `json:"agent"`
	Digest jsonvalue.Digest `json:"digest"`
	// EntryIndex is the index of the entry that contains the request.
	EntryIndex int64       `json:"entry"`
	CreatedAt  time.Time   `json:"createdAt"`
	ExpiresAt  time.Time   `json:"expiresAt"`
	Signatures []signature `json:"signatures,omitempty"`
	// SourceFactsIndex is the entry index of the latest repeat that has source responses.
	SourceFactsIndex int64 `json:"factsFrom,omitzero"`
	// SessionID is the latest session id that affected the evaluation of a repeat.
	SessionID string `json:"session,omitzero"`
	// BlockingSession is the session summary under which a playbook first required a person. Later turns do not remove it.
	BlockingSession *wire.SessionSummary `json:"hold,omitzero"`
	// IsInterrupted is true if a restore or a clock reset expired the request.
	IsInterrupted bool `json:"interrupted,omitzero"`
}

// getDedupExpiry returns the time after which a repeat of the consumed request opens a new pending request. It is
// measured from ExpiresAt and not from the consumption, so that a late retry is still a duplicate.
func (p *pendingRecord) getDedupExpiry() time.Time {
	return p.ExpiresAt.Add(p.ExpiresAt.Sub(p.CreatedAt))
}

// setBlockingSession stores sessionSummary in BlockingSession, if a turn requires approval and that field is nil. It
// reports whether the field changed.
func (p *pendingRecord) setBlockingSession(sessionSummary *wire.SessionSummary) bool {
	if p.BlockingSession != nil || sessionSummary == nil || !sessionSummary.RequiresApproval || sessionSummary.TurnEntryIndex == 0 {
		return false
	}
	p.BlockingSession = sessionSummary
	return true
}

// addSignature stores approvalSignature, and replaces an expired signature with the same signer, signal and nonce.
func (p *pendingRecord) addSignature(prepared *PreparedDecision, approvalSignature signature) {
	// IsUserVerified is stored only if the signal requires a passkey, so that every release writes the same record.
	if approvalSignature.IsUserVerified && !prepared.findSignal(approvalSignature.Signal).Spec.RequiresPasskey {
		normalizedStatement := *approvalSignature.Signed
		normalizedStatement.IsUserVerified, approvalSignature.Signed = false, &normalizedStatement
	}
	p.Signatures = append(slices.DeleteFunc(p.Signatures, func(storedSignature signature) bool {
		return storedSignature.getSummary() == approvalSignature.getSummary()
	}), approvalSignature)
}

func (p *pendingRecord) getWaitingKey() []byte {
	return slices.Concat(joinKey(p.Agent, ""), ledger.EncodeInt64(p.ExpiresAt.UnixMilli()), p.ID[:])
}

// getWaitingRange returns the bounds of agent's keys in waitingTable.
func getWaitingRange(agent string) (startKey, endKey []byte) {
	return joinKey(agent, ""), []byte(agent + "\x01")
}

func splitWaitingKey(key []byte) (expiresAt time.Time, id wire.ID) {
	tail := key[len(key)-8-len(id):]
	return time.UnixMilli(ledger.DecodeInt64(tail)), wire.ID(tail[8:])
}

func getRepeatKey(prepared *PreparedDecision) []byte {
	sum := sha256.Sum256(joinKey(prepared.agent, string(prepared.digest)))
	return sum[:]
}

func (v *View) loadPending(id wire.ID) *pendingRecord {
	return v.decodeRecord[pendingRecord](v.getRow(pendingTable, id[:]))
}

func (t *Txn) savePending(pending *pendingRecord) {
	t.putRow(pendingTable, pending.ID[:], t.encodeRecord(pending))
	t.writeSet.PendingIDs = append(t.writeSet.PendingIDs, pending.ID)
}

func (v *View) loadLatestPending(prepared *PreparedDecision) *pendingRecord {
	if id := v.getRow(repeatTable, getRepeatKey(prepared)); id != nil {
		return v.loadPending(wire.ID(id))
	}
	return nil
}

func (t *Txn) openPending(prepared *PreparedDecision, requirements []wire.ApprovalRequirement) (*pendingRecord, error) {
	openCount := 0
	startKey, endKey := getWaitingRange(prepared.agent)
	t.scanRows(waitingTable, startKey, endKey, func(key, _ []byte) error {
		if expiresAt, _ := splitWaitingKey(key); t.Now.Before(expiresAt) {
			openCount++
		} else {
			t.deleteRow(waitingTable, bytes.Clone(key))
		}
		return nil
	})
	if openCount >= MaxOpenRequests {
		return nil, wire.Problemf(wire.CodeTooManyPending, "the agent %s has 1,000 open pending requests; wait until some are used, declined or expired", prepared.agent)
	}
	lifetime := engine.MaxValidFor
	for _, requirement := range requirements {
		lifetime = min(lifetime, time.Duration(prepared.findSignal(requirement.Signal).Spec.ValidFor))
	}
	// The id is derived and not random, so that an operator cannot choose an id that is already signed.
	idHash := sha256.Sum256(slices.Concat([]byte(t.State.Deployment), ledger.EncodeInt64(t.Index), getRepeatKey(prepared)))
	pending := &pendingRecord{
		ID: wire.DeriveID(t.Now, [10]byte(idHash[:])), Agent: prepared.agent, Digest: prepared.digest,
		EntryIndex: t.Index, CreatedAt: t.Now, ExpiresAt: t.Now.Add(lifetime),
	}
	t.putRow(repeatTable, getRepeatKey(prepared), pending.ID[:])
	t.putRow(waitingTable, pending.getWaitingKey(), ledger.EncodeInt64(t.Index))
	t.writeSet.ResourceIDs = t.foldResources(prepared.resourceRefs)
	return pending, nil
}

// closePending consumes the nonce of pending and the nonces of all its stored approvals. decline is nil for a
// permit.
func (t *Txn) closePending(pending *pendingRecord, decline *declineRecord) {
	t.consumeNonce(pending.ID, decline)
	for _, approvalSignature := range pending.Signatures {
		if t.loadConsumedRecord(approvalSignature.Nonce) == nil {
			t.consumeNonce(approvalSignature.Nonce, decline)
		}
	}
	t.deleteRow(waitingTable, pending.getWaitingKey())
	t.writeSet.PendingIDs = append(t.writeSet.PendingIDs, pending.ID)
}

// expireOpenRequests expires, at t.Now, the open requests whose keys in waitingTable are in [startKey, endKey).
func (t *Txn) expireOpenRequests(startKey, endKey []byte, isInterrupted bool) {
	t.scanRows(waitingTable, startKey, endKey, func(key, _ []byte) error {
		_, id := splitWaitingKey(key)
		if pending := t.loadPending(id); pending != nil && t.Now.Before(pending.ExpiresAt) {
			t.expirePending(pending, isInterrupted)
		}
		t.deleteRow(waitingTable, bytes.Clone(key))
		return nil
	})
}

func (t *Txn) expirePending(pending *pendingRecord, isInterrupted bool) {
	pending.ExpiresAt = t.Now
	pending.IsInterrupted = isInterrupted
	t.savePending(pending)
}

// declineRecord is a decline or an approval revocation (take-back), as consumedTable stores it.
type declineRecord struct {
	wire.Declined
	IsRevoked bool `json:"takenBack,omitzero"`
}

// formatForDisplay returns the record with a default reason for an approval revocation that has none. It returns nil if d is
// nil.
func (d *declineRecord) formatForDisplay() *wire.Declined {
	switch {
	case d == nil:
		return nil
	case d.IsRevoked && d.Reason == "":
		return &wire.Declined{By: d.By, Reason: "the approval was taken back."}
	}
	return &d.Declined
}

// consumedRecord identifies the entry that consumed a nonce: a permit, unless decline is set. It is never
// deleted.
type consumedRecord struct {
	entryIndex int64
	decline    *declineRecord
}

func (v *View) loadConsumedRecord(nonce wire.ID) *consumedRecord {
	rowValue := v.getRow(consumedTable, nonce[:])
	if rowValue == nil {
		return nil
	}
	return &consumedRecord{entryIndex: ledger.DecodeInt64(rowValue), decline: v.decodeRecord[declineRecord](rowValue[8:])}
}

func (t *Txn) consumeNonce(nonce wire.ID, decline *declineRecord) {
	rowValue := ledger.EncodeInt64(t.Index)
	if decline != nil {
		rowValue = append(rowValue, t.encodeRecord(decline)...)
	}
	t.putRow(consumedTable, nonce[:], rowValue)
}

// getClosedStatus returns used, declined or expired, or "" if pending is open.
func (v *View) getClosedStatus(pending *pendingRecord) (wire.RequestStatus, *consumedRecord) {
	switch consumption := v.loadConsumedRecord(pending.ID); {
	case consumption != nil && consumption.decline != nil:
		return wire.StatusDeclined, consumption
	case consumption != nil:
		return wire.StatusUsed, consumption
	case !v.Now.Before(pending.ExpiresAt):
		return wire.StatusExpired, nil
	}
	return "", nil
}

// findOpenRequest returns the open pending request whose id is statement's nonce.
func (v *View) findOpenRequest(statement *approvals.Signed) (*pendingRecord, error) {
	pending := v.loadPending(statement.Nonce)
	if pending == nil {
		return nil, wire.Problemf(wire.CodeNotFound, "there is no pending request %s; the statement's nonce must be the request's id", statement.Nonce)
	}
	status, consumption := v.getClosedStatus(pending)
	switch {
	case status == wire.StatusDeclined && statement.Type == approvals.TypeDecline && consumption.decline.Declined == wire.Declined{By: statement.Signer, Reason: statement.Reason}:
		return nil, &AlreadyRecordedError{Receipt: wire.Receipt{EntryIndex: consumption.entryIndex, Status: status}}
	case status != "":
		return nil, NewClosedProblem(pending.ID, status)
	}
	return pending, nil
}

// NewClosedProblem returns the problem for signing or declining the request id, which is closed with status.
func NewClosedProblem(id wire.ID, status wire.RequestStatus) error {
	if status == wire.StatusExpired {
		return wire.Problemf(wire.CodeRequestClosed, "request %s has expired; the agent must send it again", id)
	}
	return wire.Problemf(wire.CodeRequestClosed, "request %s is already %s", id, status)
}

func (t *Txn) signPending(statement *approvals.Signed) error {
	pending, err := t.findOpenRequest(statement)
	if err != nil {
		return err
	}
	prepared := t.prepareForSignature(pending, statement.Signal)
	if prepared == nil {
		return ErrStale
	}
	defer prepared.releaseRequest()
	approvalSignature := signature{Signed: statement, EntryIndex: t.Index, SourceFactsIndex: pending.SourceFactsIndex}
	if prepared.denial != nil {
		return newDeniedRequestProblem(prepared.denial.Reason)
	}
	denial := prepared.checkSignature(approvalSignature)
	if denial == nil {
		denial = t.checkNewSignature(prepared, approvalSignature)
	}
	if denial != nil {
		return wire.Problemf(denial.Code, "%s", denial.Reason)
	}
	validSignatures := t.listValidSignatures(prepared, pending)
	previousEvaluation := t.evaluateRequest(prepared, pending, validSignatures)
	nextEvaluation := t.evaluateRequest(prepared, pending, append(slices.Clone(validSignatures), approvalSignature))
	addsSignature := len(nextEvaluation.assignedSignatures) > len(previousEvaluation.assignedSignatures) || len(nextEvaluation.guardSignatures) > len(previousEvaluation.guardSignatures)
	for _, previousSignature := range validSignatures {
		switch {
		case previousSignature.getSummary() == approvalSignature.getSummary():
			return &AlreadyRecordedError{Receipt: wire.Receipt{EntryIndex: previousSignature.EntryIndex, Status: previousEvaluation.getStatus()}}
		case previousSignature.Signer == approvalSignature.Signer && previousSignature.Signal != approvalSignature.Signal && !addsSignature:
			return wire.Problemf(wire.CodeAlreadySigned, "%s has signed this request for %s, and a signer can fill only one quorum slot; another approver must sign", approvalSignature.Signer, cmp.Or(previousSignature.Signal, "a guard"))
		}
	}
	if nextEvaluation.Outcome() == wire.Reject {
		return newDeniedRequestProblem(nextEvaluation.Reason)
	}
	if approvalSignature.Signal == "" && !addsSignature && len(nextEvaluation.unmetRequirements) > 0 && nextEvaluation.unmetRequirements[0].Role != "" {
		return wire.Problemf(wire.CodeNotAuthorized, "the guard %s requires the role %s, which %s does not have", nextEvaluation.unmetRequirements[0].Guard, nextEvaluation.unmetRequirements[0].Role, approvalSignature.Signer)
	}
	pending.addSignature(prepared, approvalSignature)
	t.savePending(pending)
	t.writeSet.Status = nextEvaluation.getStatus()
	return nil
}

func newDeniedRequestProblem(reason string) error {
	return wire.Problemf(wire.CodeRequestDenied, "the request would be denied even when signed: %s", reason)
}

func (t *Txn) declinePending(statement *approvals.Signed) error {
	pending, err := t.findOpenRequest(statement)
	if err != nil {
		return err
	}
	if statement.Agent != pending.Agent || statement.RequestDigest != pending.Digest || statement.Action != t.readDecisionSummary(pending.EntryIndex).Decision.Action {
		return wire.Problemf(wire.CodeStatementInvalid, "the decline names another agent, action or request than %s", pending.ID)
	}
	t.closePending(pending, &declineRecord{By: statement.Signer, Reason: statement.Reason})
	t.writeSet.Status = wire.StatusDeclined
	return nil
}

// revokeApproval consumes statement's nonce, which the ledger may not contain yet. As with a decline, any approver
// may sign it.
func (t *Txn) revokeApproval(statement *approvals.Signed) error {
	decline := declineRecord{By: statement.Signer, Reason: statement.Reason, IsRevoked: true}
	if !t.State.Rules.HasStructuredReasons {
		decline = declineRecord{By: statement.Signer, Reason: cmp.Or(statement.Reason, semantics.V1TakenBackReason)}
	}
	switch consumption := t.loadConsumedRecord(statement.Nonce); {
	case consumption != nil && consumption.decline != nil:
		return &AlreadyRecordedError{Receipt: wire.Receipt{EntryIndex: consumption.entryIndex, Status: wire.StatusDeclined}}
	case consumption != nil:
		return wire.Problemf(wire.CodeRequestClosed, "the approval was consumed at entry %d, so it is too late to revoke it", consumption.entryIndex)
	}
	if pending := t.loadPending(statement.Nonce); pending != nil {
		t.closePending(pending, &decline)
	} else {
		t.consumeNonce(statement.Nonce, &decline)
	}
	t.writeSet.Status = wire.StatusDeclined
	return nil
}
