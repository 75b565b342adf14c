package wire

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/jsonvalue"
)

// BacktestQuery is the request body of POST /v1/history, which evaluates a draft policy or guard against the
// decisions recorded between Since and Until.
type BacktestQuery struct {
	// Kind is KindGuard, or by default KindPolicy.
	Kind DocumentKind `json:"kind,omitzero"`
	// Name is the policy id or the guard code. If Policy and Guard are both absent, the draft retires that document.
	Name   string          `json:"name"`
	Policy jsonvalue.Value `json:"policy,omitzero"`
	Guard  jsonvalue.Value `json:"guard,omitzero"`
	// Since is inclusive, and Until is exclusive.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// StartEntryIndex is the pagination cursor: BacktestResult.Next of the previous page.
	StartEntryIndex int64 `json:"from,omitzero"`
}

// NewBacktestQuery returns a query with no time range for draft, which is a guard or a policy according to kind.
func NewBacktestQuery(kind DocumentKind, name string, draft jsonvalue.Value) BacktestQuery {
	if kind == KindGuard {
		return BacktestQuery{Kind: kind, Name: name, Guard: draft}
	}
	return BacktestQuery{Name: name, Policy: draft}
}

// Undecided is the backtest outcome of a request that a guard no longer blocks, and whose policy rules were never
// evaluated.
const Undecided Outcome = "undecided"

// BacktestResult is the result of a backtest, or one page of it.
type BacktestResult struct {
	// DecisionCount counts the decisions for the draft's actions, and the decisions made by the policy with the draft's
	// id.
	DecisionCount int `json:"decisions"`
	// NotApplicableCount counts the decisions that did not depend on a policy, such as a decline or a consumed
	// approval.
	NotApplicableCount int `json:"beyond"`
	// ChangedDecisions counts every changed decision. It sums a request's amount once, even if the request was first pending.
	ChangedDecisions Aggregate       `json:"changed"`
	OutcomeChanges   []OutcomeChange `json:"shifts"`
	// MissingSignals lists the decisions whose new outcome is indeterminate. ChangedDecisions excludes them.
	MissingSignals []MissingSignal `json:"lacking"`
	// AreBudgetsIgnored is true if the draft has budgets, which a backtest does not simulate.
	AreBudgetsIgnored bool `json:"budgetsLeftOut,omitzero"`
	// AreRolesIgnored is true if the draft requires a role. A backtest does not assume that any past signer had that
	// role.
	AreRolesIgnored bool `json:"rolesLeftOut,omitzero"`
	// Next is the cursor of the next page, or 0 on the last page.
	Next int64 `json:"next,omitzero"`
}

// OutcomeChange groups the decisions whose outcome would change from From to To. If both are Pending, the required
// signatures would change.
type OutcomeChange struct {
	From Outcome `json:"from"`
	To   Outcome `json:"to"`
	Aggregate
	Samples []Sample `json:"samples"`
}

// MissingSignal groups the decisions whose requests lack a signal that the draft requires.
type MissingSignal struct {
	Fact    string   `json:"fact"`
	Count   int      `json:"count"`
	Samples []Sample `json:"samples"`
}

// Sample is an example decision. RecordedCause describes the recorded decision and DraftCause the draft's decision, each as a
// rule id, a code, or the required signatures.
type Sample struct {
	Entry int64     `json:"entry"`
	Time  time.Time `json:"time"`
	Agent string    `json:"agent"`
	// Action is set only in the backtest of a guard, which can match several actions.
	Action string `json:"action,omitzero"`
	ResourceRef
	RecordedCause string `json:"was"`
	DraftCause    string `json:"would"`
}

// Aggregate counts decisions and sums their amounts by currency.
type Aggregate struct {
	Count  int     `json:"count"`
	Totals []Total `json:"totals"`
	// OmittedCount counts the amounts omitted from Totals because they exceed maxAmountLength or maxCurrencies.
	OmittedCount int `json:"untotalled,omitzero"`
}

// Total is a sum in one currency.
type Total struct {
	Currency string          `json:"currency"`
	Count    int             `json:"count"`
	Sum      jsonvalue.Value `json:"sum"`
}

// Amounts and currencies are untrusted input, so these limits bound the memory that a backtest result uses.
const (
	maxSamples      = 3
	maxCurrencies   = 200
	maxAmountLength = 40
)

// AddAmount adds the amount of resource to Totals. It does nothing if resource has no numeric value.
func (aggregate *Aggregate) AddAmount(resource ResourceRef) {
	if resource.Value.Kind() != jsonvalue.KindNumber {
		return
	}
	if text := resource.Value.String(); len(text) > maxAmountLength || len(resource.Currency) > maxAmountLength || strings.Contains(text, "e") {
		aggregate.OmittedCount++
		return
	}
	aggregate.addTotal(Total{Currency: resource.GetTotalLabel(), Count: 1, Sum: resource.Value})
}

func (aggregate *Aggregate) addTotal(total Total) {
	switch index, isFound := slices.BinarySearchFunc(aggregate.Totals, total, func(a, b Total) int { return cmp.Compare(a.Currency, b.Currency) }); {
	case isFound:
		aggregate.Totals[index].Count += total.Count
		aggregate.Totals[index].Sum = aggregate.Totals[index].Sum.Number().Add(total.Sum.Number()).Value()
	case len(aggregate.Totals) < maxCurrencies:
		aggregate.Totals = slices.Insert(aggregate.Totals, index, total)
	default:
		aggregate.OmittedCount += total.Count
	}
}

func (aggregate *Aggregate) merge(otherAggregate Aggregate) {
	aggregate.Count += otherAggregate.Count
	aggregate.OmittedCount += otherAggregate.OmittedCount
	for _, total := range otherAggregate.Totals {
		aggregate.addTotal(total)
	}
}

// GetOutcomeChange returns the element of OutcomeChanges for from and to, and inserts it if it is missing.
func (r *BacktestResult) GetOutcomeChange(from, to Outcome) *OutcomeChange {
	index, isFound := slices.BinarySearchFunc(r.OutcomeChanges, OutcomeChange{From: from, To: to}, func(a, b OutcomeChange) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	})
	if !isFound {
		r.OutcomeChanges = slices.Insert(r.OutcomeChanges, index, OutcomeChange{From: from, To: to})
	}
	return &r.OutcomeChanges[index]
}

// GetMissingSignal returns the element of MissingSignals for signal, and inserts it if it is missing.
func (r *BacktestResult) GetMissingSignal(signal string) *MissingSignal {
	index, isFound := slices.BinarySearchFunc(r.MissingSignals, signal, func(missingSignal MissingSignal, signal string) int { return cmp.Compare(missingSignal.Fact, signal) })
	if !isFound {
		r.MissingSignals = slices.Insert(r.MissingSignals, index, MissingSignal{Fact: signal})
	}
	return &r.MissingSignals[index]
}

// MergePage merges the next page into r.
func (r *BacktestResult) MergePage(page *BacktestResult) {
	r.DecisionCount += page.DecisionCount
	r.NotApplicableCount += page.NotApplicableCount
	r.Next = page.Next
	r.ChangedDecisions.merge(page.ChangedDecisions)
	r.AreBudgetsIgnored = r.AreBudgetsIgnored || page.AreBudgetsIgnored
	r.AreRolesIgnored = r.AreRolesIgnored || page.AreRolesIgnored
	for _, group := range page.OutcomeChanges {
		change := r.GetOutcomeChange(group.From, group.To)
		change.merge(group.Aggregate)
		change.Samples = SelectLargestSamples(change.Samples, group.Samples...)
	}
	for _, group := range page.MissingSignals {
		missingSignal := r.GetMissingSignal(group.Fact)
		missingSignal.Count += group.Count
		missingSignal.Samples = SelectLargestSamples(missingSignal.Samples, group.Samples...)
	}
}

// SelectLargestSamples returns up to maxSamples elements of samples and newSamples, by descending amount. Ties preserve
// input order.
func SelectLargestSamples(samples []Sample, newSamples ...Sample) []Sample {
	if len(samples) == maxSamples && len(newSamples) == 1 && newSamples[0].Value.Number().Compare(samples[maxSamples-1].Value.Number()) <= 0 {
		return samples
	}
	samples = append(samples, newSamples...)
	slices.SortStableFunc(samples, func(a, b Sample) int { return b.Value.Number().Compare(a.Value.Number()) })
	return samples[:min(len(samples), maxSamples)]
}
