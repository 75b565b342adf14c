package statemachine_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
	"github.com/parmana/parmana/wire"
)

const agentName = "payer"

// harness applies entries to a temporary store, with a manual clock.
type harness struct {
	t     *testing.T
	store store.Store
	state *statemachine.State
	now   time.Time
	// keys is indexed by key name.
	keys   map[string]ssh.Signer
	logKey *ledger.Key
	// wrapReader, if set, replaces the reader that the state machine uses.
	wrapReader func(store.Reader) store.Reader
}

// keyOwners maps each key name to its founder. Every founder is a maker, a checker and an approver.
var keyOwners = map[string]string{"asha": "asha", "asha-spare": "asha", "ravi": "ravi", "meera": "meera"}

// newHarness returns a deployment with the founders in keyOwners and the agent agentName.
func newHarness(t *testing.T) *harness {
	t.Helper()
	tables, err := bolt.Create(filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, tables.Close()) })
	h := &harness{t: t, store: tables, now: time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC), keys: map[string]ssh.Signer{}}
	h.logKey, err = ledger.GenerateKey("test")
	require.NoError(t, err)
	publicKeys := map[string][]string{}
	for keyName, owner := range keyOwners {
		h.keys[keyName], _, err = approvals.GenerateKey(nil)
		require.NoError(t, err)
		publicKeys[owner] = append(publicKeys[owner], approvals.FormatPublicKey(h.keys[keyName].PublicKey()))
	}
	genesis := &ledger.Genesis{FormatVersion: ledger.Format, SemanticsVersion: ledger.Semantics, LogKey: h.logKey.VerifierKey}
	for name, keys := range publicKeys {
		genesis.Founders = append(genesis.Founders, wire.Person{Name: name, Roles: []wire.Role{wire.Maker, wire.Checker, wire.Approver}, Keys: keys})
	}
	_, err = h.applyEntry(func(txn *statemachine.Txn) (*statemachine.WriteSet, error) { return txn.ApplyGenesis(genesis) })
	require.NoError(t, err)
	h.activateDocument(wire.KindAgent, agentName, fmt.Sprintf(`{"name": %q, "actions": ["pay"], "tokens": [{"hash": %q}]}`, agentName, jsonvalue.ComputeDigest([]byte("token"))))
	return h
}

// applyEntry runs apply in one store transaction, and commits its write set if it succeeds.
func (h *harness) applyEntry(apply func(*statemachine.Txn) (*statemachine.WriteSet, error)) (writeSet *statemachine.WriteSet, applyErr error) {
	h.t.Helper()
	require.NoError(h.t, h.store.Update(h.t.Context(), func(writer store.Writer) error {
		log, err := ledger.OpenLog(writer)
		require.NoError(h.t, err)
		if h.wrapReader != nil {
			log.Reader = h.wrapReader(writer)
		}
		writeSet, applyErr = apply(statemachine.NewTxn(statemachine.NewView(h.state, log, h.now)))
		if applyErr != nil {
			return nil //nolint:nilerr // The caller returns applyErr.
		}
		text, err := writeSet.Entry.AppendJSON(nil)
		require.NoError(h.t, err)
		require.NoError(h.t, log.Append(writer, writeSet.Entry.Time, text))
		require.NoError(h.t, store.ApplyWrites(writer, writeSet.Writes))
		h.state = cmp.Or(writeSet.State, h.state)
		return log.WriteSignedHead(writer, h.logKey)
	}))
	return writeSet, applyErr
}

func (h *harness) signStatement(keyName string, statement approvals.Statement) wire.Envelope {
	h.t.Helper()
	statement.SetHeaderFields(h.state.Deployment, keyOwners[keyName], h.now, approvals.MaxLifetime)
	envelope, err := approvals.SignStatement(statement, h.keys[keyName])
	require.NoError(h.t, err)
	return envelope
}

func (h *harness) submitStatement(keyName string, statement approvals.Statement, document jsonvalue.Value) (*statemachine.WriteSet, error) {
	h.t.Helper()
	verified, err := statemachine.VerifyStatement(&wire.Submission{Envelope: h.signStatement(keyName, statement), Document: document})
	require.NoError(h.t, err)
	return h.applyEntry(func(txn *statemachine.Txn) (*statemachine.WriteSet, error) {
		if err := txn.PrepareStatement(verified); err != nil {
			return nil, err
		}
		require.NoError(h.t, verified.Validate())
		return txn.ApplyStatement(verified)
	})
}

// proposeDocument submits asha's proposal of a new document, and returns the unsigned step-up that approves it.
func (h *harness) proposeDocument(kind wire.DocumentKind, name, text string) approvals.Statement {
	h.t.Helper()
	document, err := jsonvalue.Parse([]byte(text))
	require.NoError(h.t, err)
	change := wire.Change{Kind: kind, Name: name, Digest: document.Digest()}
	proposal := approvals.NewChangeStatement(approvals.TypeProposal, change)
	proposal.SetHeaderFields(h.state.Deployment, "asha", h.now, approvals.MaxLifetime)
	_, err = h.submitStatement("asha", proposal, document)
	require.NoError(h.t, err)
	stepUp := approvals.NewChangeStatement(approvals.TypeStepUp, change)
	stepUp.ProposalID = proposal.Nonce
	return stepUp
}

func (h *harness) activateDocument(kind wire.DocumentKind, name, text string) {
	h.t.Helper()
	_, err := h.submitStatement("ravi", h.proposeDocument(kind, name, text), jsonvalue.Value{})
	require.NoError(h.t, err)
}

func (h *harness) applyRequest(request wire.Request, presentedApprovals ...wire.Envelope) (*statemachine.WriteSet, error) {
	h.t.Helper()
	request.Approvals = presentedApprovals
	prepared := h.state.Prepare(agentName, statemachine.VerifyRequest(&request))
	return h.applyEntry(func(txn *statemachine.Txn) (*statemachine.WriteSet, error) { return txn.ApplyDecision(prepared) })
}

// requireDecision applies request, and requires the response code expected.
func (h *harness) requireDecision(expected jsonvalue.Code, request wire.Request, presentedApprovals ...wire.Envelope) *ledger.Decision {
	h.t.Helper()
	writeSet, err := h.applyRequest(request, presentedApprovals...)
	require.NoError(h.t, err)
	decision := writeSet.Entry.Decision
	require.Equal(h.t, expected, decision.Response.Code, decision.Response.Reason)
	return decision
}

func (h *harness) getStatus(id wire.ID) (status wire.RequestStatus) {
	h.t.Helper()
	require.NoError(h.t, h.store.View(h.t.Context(), func(reader store.Reader) error {
		log, err := ledger.OpenLog(reader)
		require.NoError(h.t, err)
		pending, err := statemachine.NewView(h.state, log, h.now).GetPendingRequest(id)
		require.NoError(h.t, err)
		status = pending.Status
		return nil
	}))
	return status
}

func (h *harness) newPayment(invoiceID string, amount int) wire.Request {
	h.t.Helper()
	request, err := wire.ParseRequest(fmt.Appendf(nil, `{"action": "pay", "parameters": {"invoiceId": %q, "amount": %d}}`, invoiceID, amount))
	require.NoError(h.t, err)
	return *request
}

// presignApproval returns an approval of request for the agent to present.
func (h *harness) presignApproval(keyName string, request wire.Request, signal string) wire.Envelope {
	h.t.Helper()
	return h.signStatement(keyName, newApproval(request, signal, wire.ID{}))
}

// newApproval returns an approval of request. nonce is a pending request's id, or zero for a random nonce.
func newApproval(request wire.Request, signal string, nonce wire.ID) approvals.Statement {
	return approvals.Statement{
		Type: approvals.TypeApproval, Nonce: nonce, Agent: agentName, Action: request.Action, RequestDigest: request.Digest(),
		Signal: signal, ResourceID: request.Parameters.Get("invoiceId").Text(), Value: request.Parameters.Get("amount"),
	}
}

func requireProblem(t *testing.T, expected jsonvalue.Code, err error) {
	t.Helper()
	var problem *wire.Problem
	require.ErrorAs(t, err, &problem)
	require.Equal(t, expected, problem.Code, problem.Detail)
}
