package statemachine

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/store"
)

// A series is the charges of one bucket in one currency. Each row of chargeTable stores the series' running total
// after one charge, newest first, so the sum in any window is the difference of two rows. A void leaves those rows
// unchanged, and stores the charge's amount under the same key in refundTable.
//
// The key is the bucket's hash, the currency's hash, the inverted time and the inverted index of the entry that
// made the charge.
const (
	bucketPrefixLength = 16
	seriesPrefixLength = bucketPrefixLength + 8
	chargeKeyLength    = seriesPrefixLength + 8 + 8
)

// chargeRow is a decoded row of chargeTable.
type chargeRow struct {
	key         []byte
	permitIndex int64
	total       jsonvalue.Number
	// currency is the label for messages. It is empty if the budget did not track currencies.
	currency string
}

var errCorruptCharge = errors.New("a row of the table \"charges\" or \"refunds\" is corrupt")

func encodeSeriesPrefix(bucketPrefix []byte, foldedCurrency string) []byte {
	hash := sha256.Sum256([]byte(foldedCurrency))
	return slices.Concat(bucketPrefix, hash[:seriesPrefixLength-bucketPrefixLength])
}

func encodeChargeKey(seriesPrefix []byte, chargeTime time.Time, entryIndex int64) []byte {
	return slices.Concat(seriesPrefix, ledger.EncodeInt64(math.MaxInt64-max(0, chargeTime.UnixMilli())), ledger.EncodeInt64(math.MaxInt64-entryIndex))
}

func decodeChargeTime(key []byte) time.Time {
	return time.UnixMilli(math.MaxInt64 - ledger.DecodeInt64(key[seriesPrefixLength:]))
}

// getPrefixEnd returns an exclusive upper bound of the charge keys, of either semantics, that start with prefix.
func getPrefixEnd(prefix []byte) []byte {
	return slices.Concat(prefix, bytes.Repeat([]byte{0xff}, chargeKeyLength-len(prefix)))
}

// getSeriesRangeUntil returns the range of a series' rows up to and including chargeTime.
func getSeriesRangeUntil(seriesPrefix []byte, chargeTime time.Time) store.Range {
	return store.Range{Table: chargeTable, StartKey: encodeChargeKey(seriesPrefix, chargeTime, math.MaxInt64), EndKey: getPrefixEnd(seriesPrefix)}
}

func (t *Txn) putCharge(row chargeRow) {
	t.putRow(chargeTable, row.key, slices.Concat(ledger.EncodeInt64(row.permitIndex), []byte(row.total.String()+" "+row.currency)))
}

// scanCharges calls visit for each row in keyRange, newest first, until visit returns false.
func (v *View) scanCharges(keyRange store.Range, visit func(*chargeRow) bool) {
	v.scanRows(keyRange.Table, keyRange.StartKey, keyRange.EndKey, func(key, rowValue []byte) error {
		if len(key) != chargeKeyLength || len(rowValue) <= 8 {
			return errCorruptCharge
		}
		totalText, currency, _ := bytes.Cut(rowValue[8:], []byte(" "))
		total, err := jsonvalue.ParseNumber(string(totalText))
		if err != nil {
			return err
		}
		if !visit(&chargeRow{key: bytes.Clone(key), permitIndex: ledger.DecodeInt64(rowValue), total: total, currency: string(currency)}) {
			return store.ErrStop
		}
		return nil
	})
}

// findFirstCharge returns the first row in keyRange, or nil.
func (v *View) findFirstCharge(keyRange store.Range) (firstCharge *chargeRow) {
	v.scanCharges(keyRange, func(row *chargeRow) bool {
		firstCharge = row
		return false
	})
	return firstCharge
}

// sumRefunds returns, by series prefix, the amounts of the bucket's voided charges that are in its window.
func (v *View) sumRefunds(b *bucket) (sums map[string]jsonvalue.Number) {
	v.scanRows(refundTable, b.prefix, getPrefixEnd(b.prefix), func(key, rowValue []byte) error {
		amount, err := jsonvalue.ParseNumber(string(rowValue))
		if err != nil || len(key) != chargeKeyLength {
			return errCorruptCharge
		}
		if !b.isInWindow(key, v.Now) {
			return nil
		}
		if sums == nil {
			sums = map[string]jsonvalue.Number{}
		}
		seriesPrefix := string(key[:seriesPrefixLength])
		sums[seriesPrefix] = sums[seriesPrefix].Add(amount)
		return nil
	})
	return sums
}

// redateFutureCharges moves every charge and refund that is dated after t.Now to t.Now. The entry index in each
// key preserves the order of the running totals.
func (t *Txn) redateFutureCharges() {
	for _, table := range []store.Table{chargeTable, refundTable} {
		t.scanRows(table, nil, nil, func(key, rowValue []byte) error {
			if len(key) != chargeKeyLength {
				return errCorruptCharge
			}
			if decodeChargeTime(key).After(t.Now) {
				entryIndex := math.MaxInt64 - ledger.DecodeInt64(key[seriesPrefixLength+8:])
				t.deleteRow(table, bytes.Clone(key))
				t.putRow(table, encodeChargeKey(key[:seriesPrefixLength], t.Now, entryIndex), bytes.Clone(rowValue))
			}
			return nil
		})
	}
}
