package service

import (
	"bytes"
	"math"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// usageTable maps an agent's counter to a UTC day and the ledger bytes used in that day. It can prevent a
// decision, and never changes one.
var usageTable = store.Table{Name: "usage"}

// dailyQuotas contains the number of ledger bytes that each agent's counters allow in a UTC day.
type dailyQuotas struct {
	// denialBytes applies to decisions that are not permits and, in a separate counter, to turns and reviews.
	denialBytes int64
	// allowBytes applies to decisions with the outcome allow, and to their results.
	allowBytes int64
}

// usageCounter describes one of the counters that each agent has in usageTable.
type usageCounter struct {
	keySuffix string
	code      jsonvalue.Code
	// description completes the detail of the problem for an exhausted quota.
	description string
}

var (
	denialCounter = usageCounter{code: wire.CodeDenialQuota, description: "decisions that are not permits; until midnight UTC the agent receives only permits"}
	turnCounter   = usageCounter{keySuffix: " turns", code: wire.CodeDenialQuota, description: "turns and reviews; the quota resets at midnight UTC"}
	allowCounter  = usageCounter{
		keySuffix: " allowed", code: wire.CodeAllowQuota,
		description: "calls that a guard allows, and their results; the quota resets at midnight UTC, and the operator can raise it with --allow-quota-mib",
	}
)

// usageCharge adds byteCount to a counter of agent. Its zero value charges nothing.
type usageCharge struct {
	counter    *usageCounter
	agent      string
	byteCount  int64
	quotaBytes int64
	// overdraftBytes is how far the counter may exceed quotaBytes before the entry is rejected.
	overdraftBytes int64
}

// computeCharge returns the charge for the entry of writeSet, which has entrySize bytes. A permit that people
// signed is not charged, and neither is its result.
func (q dailyQuotas) computeCharge(writeSet *statemachine.WriteSet, entrySize int64) usageCharge {
	switch entry := &writeSet.Entry; entry.GetType() {
	case ledger.EntryDecision:
		if entry.Decision.Response.Outcome == wire.Allow {
			return usageCharge{counter: &allowCounter, agent: entry.Decision.Agent, byteCount: entrySize, quotaBytes: q.allowBytes}
		}
		if !entry.Decision.Response.IsPermit() {
			return usageCharge{counter: &denialCounter, agent: entry.Decision.Agent, byteCount: entrySize, quotaBytes: q.denialBytes}
		}
	case ledger.EntryResult:
		if writeSet.PermitOutcome == wire.Allow {
			return q.computeResultCharge(writeSet, entrySize)
		}
	case ledger.EntryTurn:
		return usageCharge{counter: &turnCounter, agent: entry.Turn.Agent, byteCount: entrySize, quotaBytes: q.denialBytes}
	case ledger.EntryReview:
		return usageCharge{counter: &turnCounter, agent: entry.Review.Agent, byteCount: entrySize, quotaBytes: q.denialBytes}
	case ledger.EntryInvalid, ledger.EntryGenesis, ledger.EntryUpgrade, ledger.EntryClockReset, ledger.EntryKeyReplacement,
		ledger.EntryRestore, ledger.EntryRotation, ledger.EntryStatement:
	}
	return usageCharge{}
}

// computeResultCharge returns the charge for the result of an allowed call, including a reply that the gateway
// stores. The call has already run, so a result may use the quota a second time. A result from the gateway is
// never rejected, because identical calls block until it is recorded.
func (q dailyQuotas) computeResultCharge(writeSet *statemachine.WriteSet, entrySize int64) usageCharge {
	result := writeSet.Entry.Result
	charge := usageCharge{counter: &allowCounter, agent: result.Agent, byteCount: entrySize, quotaBytes: q.allowBytes, overdraftBytes: q.allowBytes}
	if result.Reporter == ledger.ByGateway {
		charge.overdraftBytes = math.MaxInt64
	}
	for _, write := range writeSet.Writes {
		if write.Table.IsDetached {
			charge.byteCount += int64(len(write.Value))
		}
	}
	return charge
}

// chargeEntry charges the entry of writeSet, which has entrySize bytes, to its agent, so that an agent cannot fill
// the disk. It reads and writes at most one row, and returns a *wire.Problem if the quota is exhausted.
func (q dailyQuotas) chargeEntry(reader store.Reader, writeSet *statemachine.WriteSet, entrySize int) error {
	charge := q.computeCharge(writeSet, int64(entrySize))
	if charge.counter == nil {
		return nil
	}
	key := []byte(charge.agent + charge.counter.keySuffix)
	encodedDay := ledger.EncodeInt64(writeSet.Entry.Time.Truncate(wire.Day).Unix())
	rowValue, err := reader.Get(usageTable, key)
	if err != nil {
		return err
	}
	usedBytes := charge.byteCount
	if encodedUsedBytes, isToday := bytes.CutPrefix(rowValue, encodedDay); isToday {
		usedBytes += ledger.DecodeInt64(encodedUsedBytes)
	}
	if usedBytes-charge.quotaBytes > charge.overdraftBytes {
		return wire.Problemf(charge.counter.code, "the agent %s has used its daily quota of %d MiB for %s", charge.agent, charge.quotaBytes>>20, charge.counter.description)
	}
	writeSet.Writes = append(writeSet.Writes, store.Write{Table: usageTable, Key: key, Value: append(encodedDay, ledger.EncodeInt64(usedBytes)...)})
	return nil
}
