// Package report writes ledger events as CSV, and totals for a period as an HTML page.
package report

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// PeriodReport aggregates the events from Since to Until for one self-contained HTML page.
type PeriodReport struct {
	Deployment   jsonvalue.Digest
	Since, Until time.Time
	// Source describes the origin of the events and how they were verified.
	Source string

	Outcomes          map[wire.Outcome]int
	GovernanceChanges []governanceChange
	// DoneAfterVoid lists the results, of any date, that reported a voided permit as done.
	DoneAfterVoid []wire.Event
	totals        map[totalKey]*total
	outcomesByDay map[time.Time]map[wire.Outcome]int
	proposals     map[wire.ID]wire.Event
	// voidIndexByPermit maps the index of each voided permit to the index of its void.
	voidIndexByPermit map[int64]int64
}

type governanceChange struct {
	wire.Event
	Maker, Checker string
}

// totalKey identifies a total. Person is empty for the total over all signers.
type totalKey struct{ Person, Currency string }

type total struct {
	totalKey
	Count int
	Sum   jsonvalue.Value
	// VoidedCount and VoidedSum are the part of Count and Sum whose permits are voided.
	VoidedCount int
	VoidedSum   jsonvalue.Value
}

// NewPeriodReport returns an empty report. A zero since or until leaves that end of the period unbounded.
func NewPeriodReport(deployment jsonvalue.Digest, since, until time.Time, source string) *PeriodReport {
	return &PeriodReport{
		Deployment: deployment, Since: since, Until: until, Source: source, Outcomes: map[wire.Outcome]int{},
		totals: map[totalKey]*total{}, outcomesByDay: map[time.Time]map[wire.Outcome]int{}, proposals: map[wire.ID]wire.Event{}, voidIndexByPermit: map[int64]int64{},
	}
}

// AddGovernance must be called for every governance event in the log, because a change may be proposed before
// the period, and a permit may be voided after it. The calls must precede AddResult and AddDecision.
func (p *PeriodReport) AddGovernance(event *wire.Event) {
	change := governanceChange{Event: *event, Maker: cmp.Or(event.Signers...)}
	switch approvals.Type(event.Type) {
	case approvals.TypeProposal:
		p.proposals[event.Proposal] = *event
		return
	case approvals.TypeKeyReplacement:
		change.Checker = event.Signers[1]
	case approvals.TypeRejection, approvals.TypeWithdrawal:
		return
	case approvals.TypeStepUp:
		if event.Change.Kind == wire.KindVoid {
			p.voidIndexByPermit[event.Decision] = event.Entry
		}
		proposal := p.proposals[event.Proposal]
		change.Checker = cmp.Or(event.Signers...)
		change.Maker = cmp.Or(proposal.Signers...)
		change.Detail = proposal.Detail
		change.Reason = proposal.Reason
	case approvals.TypeApproval, approvals.TypeBatch, approvals.TypeDecline, approvals.TypeApprovalRevocation, approvals.TypeKeyRevocation, approvals.TypeFreeze, approvals.TypeLogin:
		// These statement types require only one signer.
	}
	if !event.Time.Before(p.Since) && (p.Until.IsZero() || event.Time.Before(p.Until)) {
		p.GovernanceChanges = append(p.GovernanceChanges, change)
	}
}

// FindFirstVoid returns the index of the earliest void that AddGovernance has recorded, or 0.
func (p *PeriodReport) FindFirstVoid() int64 {
	if len(p.voidIndexByPermit) == 0 {
		return 0
	}
	return slices.Min(slices.Collect(maps.Values(p.voidIndexByPermit)))
}

// AddResult must be called for every result after the index FindFirstVoid, because a later "done" result
// cancels a void. The calls must precede AddDecision.
func (p *PeriodReport) AddResult(event *wire.Event) {
	if event.VoidEntryIndex != 0 {
		p.DoneAfterVoid = append(p.DoneAfterVoid, *event)
	}
	if event.VoidEntryIndex != 0 && p.voidIndexByPermit[event.Decision] == event.VoidEntryIndex {
		delete(p.voidIndexByPermit, event.Decision)
	}
}

// HasVoids reports whether any permit of the period is voided.
func (p *PeriodReport) HasVoids() bool {
	return slices.ContainsFunc(p.ListTotals(false), func(t *total) bool { return t.VoidedCount > 0 })
}

// AddDecision adds event, a decision within the period, to the counts and totals.
func (p *PeriodReport) AddDecision(event *wire.Event) {
	year, month, dayOfMonth := event.Time.Local().Date()
	day := time.Date(year, month, dayOfMonth, 0, 0, 0, 0, time.UTC)
	if p.outcomesByDay[day] == nil {
		p.outcomesByDay[day] = map[wire.Outcome]int{}
	}
	p.outcomesByDay[day][event.Outcome]++
	p.Outcomes[event.Outcome]++
	if event.Outcome != wire.Approve {
		return
	}
	resource := event.Subject()
	isAmount := resource.Value.Kind() == jsonvalue.KindNumber
	currency := "no amount"
	if isAmount {
		currency = resource.GetTotalLabel()
	}
	for _, person := range append([]string{""}, event.Signers...) {
		key := totalKey{Person: person, Currency: currency}
		if p.totals[key] == nil {
			p.totals[key] = &total{totalKey: key}
		}
		p.totals[key].Count++
		if isAmount {
			p.totals[key].Sum = p.totals[key].Sum.Number().Add(resource.Value.Number()).Value()
		}
		if p.voidIndexByPermit[event.Entry] == 0 {
			continue
		}
		p.totals[key].VoidedCount++
		if isAmount {
			p.totals[key].VoidedSum = p.totals[key].VoidedSum.Number().Add(resource.Value.Number()).Value()
		}
	}
}

// ListTotals returns the approved total in each currency: for each signer if byPerson is true, and otherwise overall.
func (p *PeriodReport) ListTotals(byPerson bool) []*total { //nolint:revive // only the template reads them
	totals := slices.DeleteFunc(slices.Collect(maps.Values(p.totals)), func(t *total) bool { return (t.Person != "") != byPerson })
	slices.SortFunc(totals, func(a, b *total) int {
		return cmp.Or(cmp.Compare(a.Person, b.Person), cmp.Compare(a.Currency, b.Currency))
	})
	return totals
}

// Bar is one day or month of the chart. Its widths are percentages of the longest bar.
type Bar struct {
	Label                        string
	Approved, Rejected           int
	ApprovedWidth, RejectedWidth float64
}

// BuildBars returns one bar for each day that has a decision, or for each month if there are more than 62 such days.
func (p *PeriodReport) BuildBars() (bars []Bar) {
	layout := time.DateOnly
	maxCount := 1
	if len(p.outcomesByDay) > 62 {
		layout = "2006-01"
	}
	for _, day := range slices.SortedFunc(maps.Keys(p.outcomesByDay), time.Time.Compare) {
		if len(bars) == 0 || bars[len(bars)-1].Label != day.Format(layout) {
			bars = append(bars, Bar{Label: day.Format(layout)})
		}
		bar := &bars[len(bars)-1]
		bar.Approved += p.outcomesByDay[day][wire.Approve] + p.outcomesByDay[day][wire.Allow]
		bar.Rejected += p.outcomesByDay[day][wire.Reject]
		maxCount = max(maxCount, bar.Approved+bar.Rejected)
	}
	for i, bar := range bars {
		bars[i].ApprovedWidth = float64(100*bar.Approved) / float64(maxCount)
		bars[i].RejectedWidth = float64(100*bar.Rejected) / float64(maxCount)
	}
	return bars
}

// CountDecisions returns the number of decisions with outcome.
func (p *PeriodReport) CountDecisions(outcome wire.Outcome) int { return p.Outcomes[outcome] }

//go:embed period.html
var periodTemplate string

// WriteHTML writes the report to w.
func (p *PeriodReport) WriteHTML(w io.Writer) error {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"escapeInvisible": terminal.EscapeInvisible, "formatTime": terminal.FormatTime, "formatAmount": terminal.FormatAmount,
		"formatInteger": terminal.FormatInteger,
		"formatPercent": func(percentage float64) string { return strconv.FormatFloat(percentage, 'f', 2, 64) + "%" },
	}).Parse(periodTemplate)).Execute(w, p)
}
