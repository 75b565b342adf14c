package statemachine

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// bucket is a request's charge against one budget, and the current usage of the charged bucket.
type bucket struct {
	engine.Charge
	prefix, seriesPrefix []byte
	// total is the running total of the charge's own series, and usedAmount is the amount that counts against Max.
	total, usedAmount jsonvalue.Number
	// usedSeries lists the prefixes of the series that contribute to usedAmount.
	usedSeries [][]byte
	// otherCurrency is the label of a different currency that has a positive amount in the window, or empty.
	otherCurrency string
}

// newBucket identifies a bucket by the policy's id and the budget's id, so a new policy version resets nothing.
// The key and the currency are folded with rules.
func newBucket(rules *semantics.Rules, policyID string, charge engine.Charge) bucket {
	hash := sha256.Sum256(joinKey(policyID, charge.ID, strconv.FormatBool(charge.Sum == ""), rules.FoldName(charge.Bucket)))
	b := bucket{Charge: charge, prefix: hash[:bucketPrefixLength]}
	currencyKey := ""
	if charge.TracksCurrency {
		currencyKey = "=" + rules.FoldName(charge.Currency)
	}
	b.seriesPrefix = encodeSeriesPrefix(b.prefix, currencyKey)
	return b
}

// formatCurrency returns the label of the charge's currency, which is empty only if the budget tracks none.
func (b *bucket) formatCurrency() string {
	switch {
	case !b.TracksCurrency:
		return ""
	case b.Currency == "":
		return "no stated currency"
	}
	return fmt.Sprintf("%+.16q", b.Currency)
}

func (b *bucket) getWindowStart(now time.Time) time.Time { return now.Add(-time.Duration(b.Window)) }

func (b *bucket) isInWindow(chargeKey []byte, now time.Time) bool {
	return b.Window == 0 || decodeChargeTime(chargeKey).After(b.getWindowStart(now))
}

// getRangeFrom returns the range of the bucket's charges that starts at startKey.
func (b *bucket) getRangeFrom(startKey []byte) store.Range {
	return store.Range{Table: chargeTable, StartKey: startKey, EndKey: getPrefixEnd(b.prefix)}
}

// listPrefetchRanges returns the ranges that loadUsage reads for a bucket that has a single currency.
func (b *bucket) listPrefetchRanges(now time.Time) []store.Range {
	prefetchRanges := []store.Range{b.getRangeFrom(b.prefix), {Table: refundTable, StartKey: b.prefix, EndKey: getPrefixEnd(b.prefix)}}
	if b.Sum != "" {
		prefetchRanges = append(prefetchRanges, b.getRangeFrom(getPrefixEnd(b.seriesPrefix)))
	}
	if b.Window != 0 {
		prefetchRanges = append(prefetchRanges, getSeriesRangeUntil(b.seriesPrefix, b.getWindowStart(now)))
	}
	return prefetchRanges
}

// loadUsage sets the usage fields of b from each of its series. Charges that were made while the budget tracked no
// currency count against every currency.
func (v *View) loadUsage(b *bucket) {
	newestCharge := v.findFirstCharge(b.getRangeFrom(b.prefix))
	if newestCharge == nil {
		return
	}
	refunds := v.sumRefunds(b)
	for newestCharge != nil {
		seriesPrefix := newestCharge.key[:seriesPrefixLength]
		usedAmount := newestCharge.total.Add(refunds[string(seriesPrefix)].Negate())
		if b.Window != 0 {
			if expiredCharge := v.findFirstCharge(getSeriesRangeUntil(seriesPrefix, b.getWindowStart(v.Now))); expiredCharge != nil {
				usedAmount = usedAmount.Add(expiredCharge.total.Negate())
			}
		}
		isOwnSeries := bytes.Equal(seriesPrefix, b.seriesPrefix)
		if isOwnSeries {
			b.total = newestCharge.total
		}
		switch {
		case usedAmount.Compare(jsonvalue.Number{}) <= 0:
		case isOwnSeries || !b.TracksCurrency || newestCharge.currency == "":
			b.usedAmount = b.usedAmount.Add(usedAmount)
			b.usedSeries = append(b.usedSeries, seriesPrefix)
		default:
			b.otherCurrency = newestCharge.currency
		}
		if b.Sum == "" {
			return // a budget that counts requests has one series
		}
		newestCharge = v.findFirstCharge(b.getRangeFrom(getPrefixEnd(seriesPrefix)))
	}
}

func newBuckets(rules *semantics.Rules, policyID string, charges []engine.Charge) []bucket {
	buckets := make([]bucket, len(charges))
	for i, charge := range charges {
		buckets[i] = newBucket(rules, policyID, charge)
	}
	return buckets
}

// loadBuckets returns a copy of the result of newBuckets, with the current usage.
func (v *View) loadBuckets(preparedBuckets []bucket) []bucket {
	buckets := slices.Clone(preparedBuckets)
	for i := range buckets {
		if v.State.Rules.HasBudgetsByCurrency {
			v.loadUsage(&buckets[i])
		} else {
			v.loadV1Usage(&buckets[i])
		}
	}
	return buckets
}

// checkBudgets replaces a permit or pending result in e with a denial if a charge would exceed its bucket's
// maximum or mix currencies.
func (v *View) checkBudgets(e *evaluation) {
	for i := 0; i < len(e.buckets) && e.Outcome() != wire.Reject; i++ {
		b := &e.buckets[i]
		if b.otherCurrency != "" {
			e.Result = &engine.Result{Code: wire.CodeCurrencyMismatch, Rule: b.ID, Reason: fmt.Sprintf(
				`The budget %s already contains amounts in %s, and this request is in %s. A budget cannot sum different currencies. Define a bucket for each currency in the policy with "per", or void the permits in the other currency.`,
				b.ID, b.otherCurrency, b.formatCurrency())}
		} else if b.usedAmount.Add(b.Amount).Compare(b.Max.Number()) > 0 {
			e.Result = b.NewExceededResult()
			e.blockingPermit = v.findUnsettledPermit(b)
			if e.blockingPermit != nil {
				e.Reason += " " + formatReleaseAdvice(e.blockingPermit)
			}
		}
	}
}

// maxInspectedCharges limits the rows of each series that findUnsettledPermit reads.
const maxInspectedCharges = 16

// findUnsettledPermit returns a permit in the exhausted bucket b that may not have been executed: the newest
// permit with a failed result, or else the newest permit if its result is missing or unknown. It returns nil if
// there is none.
func (v *View) findUnsettledPermit(b *bucket) (unsettledPermit *wire.ChargedPermit) {
	isNewest := true
	for _, seriesPrefix := range b.usedSeries {
		remaining := maxInspectedCharges
		v.scanCharges(getSeriesRangeUntil(seriesPrefix, v.Now), func(row *chargeRow) bool {
			if !b.isInWindow(row.key, v.Now) {
				return false
			}
			if v.getRow(refundTable, row.key) == nil {
				status := v.getLatestResult(row.permitIndex).Status
				if status == wire.Failed || isNewest && status != wire.Done {
					unsettledPermit = &wire.ChargedPermit{EntryIndex: row.permitIndex, Result: status}
				}
				isNewest = false
			}
			remaining--
			return remaining > 0 && (unsettledPermit == nil || unsettledPermit.Result != wire.Failed)
		})
	}
	return unsettledPermit
}

// addCharges charges each bucket at the current entry and chargeTime, on behalf of the permit at permitIndex.
func (t *Txn) addCharges(buckets []bucket, permitIndex int64, chargeTime time.Time) {
	for i := range buckets {
		b := &buckets[i]
		if t.State.Rules.HasBudgetsByCurrency {
			t.putCharge(chargeRow{key: encodeChargeKey(b.seriesPrefix, chargeTime, t.Index), permitIndex: permitIndex, total: b.total.Add(b.Amount), currency: b.formatCurrency()})
		} else {
			t.addV1Charge(b)
		}
	}
}

func listBudgetUsage(buckets []bucket) (usage []wire.BudgetUsage) {
	for _, b := range buckets {
		remaining := b.Max.Number().Add(b.usedAmount.Negate())
		if remaining.Compare(jsonvalue.Number{}) < 0 {
			remaining = jsonvalue.Number{} // a later policy version has lowered Max
		}
		usage = append(usage, wire.BudgetUsage{ID: b.ID, Bucket: b.Bucket, Window: b.Window, IsRequestCount: b.Sum == "", MaxAmount: b.Max, RemainingAmount: remaining.Value(), Charge: b.Amount.Value()})
	}
	return usage
}

// formatReleaseAdvice returns the suffix of a budget_exceeded reason, which explains how to release the permit's charge.
func formatReleaseAdvice(permit *wire.ChargedPermit) string {
	if permit.Result == wire.Unknown {
		return fmt.Sprintf("The permit at entry %d counts against this budget, and its result is unknown. Determine whether the action was executed, and report its result.", permit.EntryIndex)
	}
	result := "has no reported result"
	if permit.Result == wire.Failed {
		result = "was reported as failed"
	}
	return fmt.Sprintf("The permit at entry %[1]d counts against this budget, and %[2]s. If the action was not executed, a maker and a checker can release the charge: parmanactl decision void %[1]d", permit.EntryIndex, result)
}
