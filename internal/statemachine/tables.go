package statemachine

import (
	"strings"

	"github.com/parmana/parmana/store"
)

// Every table can be rebuilt from the log. The tables that a permit writes have time-ordered keys, except for the
// budget tables.
var (
	// nonce → index of the entry that consumed it, followed by a declineRecord if it was declined
	consumedTable = store.Table{Name: "spent", IsAppended: true}
	// id → pendingRecord
	pendingTable = store.Table{Name: "pending"}
	// hash of agent and request digest → id of the latest pending request
	repeatTable = store.Table{Name: "repeats"}
	// agent, expiry, id → entry index, for each unconsumed pending request
	waitingTable = store.Table{Name: "waiting"}
	// bucket, currency, inverted time, inverted entry → the permit and the running total; see charges.go
	chargeTable = store.Table{Name: "charges"}
	// key in chargeTable → the amount of a charge that was voided
	refundTable = store.Table{Name: "refunds"}
	// entry of a permit → voidRecord
	voidTable = store.Table{Name: "voids"}
	// bucket, inverted time → the running total, under semantics 1
	v1BudgetTable = store.Table{Name: "budgets"}
	// nonce → entry and digest of a batch of approvals
	batchTable = store.Table{Name: "batches", IsAppended: true}
	// entry index of a permit → entry index of its latest result
	resultTable = store.Table{Name: "results", IsAppended: true}
	// hash of an agent and a session → Conversation
	conversationTable = store.Table{Name: "conversations"}
	// expiry, key in conversationTable → entry index of the latest turn
	expiryTable = store.Table{Name: "conversation-expiries"}

	// nonce → entry and digest of a governance statement
	statementTable = store.Table{Name: "acts", IsAppended: true}
	// id → wire.Proposal
	proposalTable = store.Table{Name: "proposals"}
	// kind, name → wire.DocumentRecord of the active document
	documentTable = store.Table{Name: "documents"}
	// digest → text of each document that was ever proposed
	textTable = store.Table{Name: "texts"}
	// a policy's or a playbook's name and version → the digest approved under them
	versionTable = store.Table{Name: "versions"}
	// key fingerprint or token hash → credential
	revokedTable = store.Table{Name: "revoked"}
	// entry → entry and time of each restore and clock reset
	restorePointTable = store.Table{Name: "breaks"}
	// entry → entry, of each rotation of the log's key
	rotationTable = store.Table{Name: "rotations"}
	// entry → entry and semantics version, of each upgrade and of a genesis after version 1
	upgradeTable = store.Table{Name: "upgrades"}
	// entry → ledger.ResetPoint
	clockResetTable = store.Table{Name: "clock-resets"}
)

// Tables lists every table of the state machine.
var Tables = []store.Table{
	consumedTable, pendingTable, repeatTable, waitingTable, chargeTable, refundTable, voidTable, v1BudgetTable, batchTable, resultTable, conversationTable, expiryTable,
	statementTable, proposalTable, documentTable, textTable, versionTable, revokedTable, restorePointTable, rotationTable, upgradeTable, clockResetTable,
}

// joinKey joins names with zero bytes. A name never contains a zero byte.
func joinKey(names ...string) []byte { return []byte(strings.Join(names, "\x00")) }
