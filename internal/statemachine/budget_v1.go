package statemachine

import (
	"math"
	"slices"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
)

// Semantics 1 stores one running total for each bucket and millisecond, with no currency and no permit.
// Only replay uses this file: the upgrade entry rebuilds every bucket in chargeTable.

func (b *bucket) encodeV1Key(chargeTime time.Time) []byte {
	return slices.Concat(b.prefix, ledger.EncodeInt64(math.MaxInt64-max(0, chargeTime.UnixMilli())))
}

// getV1Total returns the sum of the bucket's charges up to and including chargeTime.
func (v *View) getV1Total(b *bucket, chargeTime time.Time) (total jsonvalue.Number) {
	v.scanRows(v1BudgetTable, b.encodeV1Key(chargeTime), getPrefixEnd(b.prefix), func(_, rowValue []byte) (err error) {
		if total, err = jsonvalue.ParseNumber(string(rowValue)); err != nil {
			return err
		}
		return store.ErrStop
	})
	return total
}

func (v *View) loadV1Usage(b *bucket) {
	b.total = v.getV1Total(b, v.Now)
	b.usedAmount = b.total
	if b.Window != 0 && b.total != (jsonvalue.Number{}) {
		b.usedAmount = b.total.Add(v.getV1Total(b, b.getWindowStart(v.Now)).Negate())
	}
}

func (t *Txn) addV1Charge(b *bucket) {
	t.putRow(v1BudgetTable, b.encodeV1Key(t.Now), []byte(b.total.Add(b.Amount).String()))
}
