package console

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/search"
	"github.com/parmana/parmana/wire"
)

type auditLogPage struct {
	*search.RecentPage
	Query url.Values
	// OlderPageURL links to the events that precede this page.
	OlderPageURL string
	Chart        *chart
	TimeZone     string
}

// The dimensions of the chart, in SVG user units.
const (
	chartHeight   = 100
	chartDayWidth = 10
)

// chart is a stacked bar chart of the decisions per day.
type chart struct {
	Bars                []bar
	Width               int
	MaxDailyCount       int
	Total               search.Day
	FirstDate, LastDate time.Time
}

// bar is one day of a chart. Its denial segment is stacked on its permit segment.
type bar struct {
	search.Day
	X                       int
	PermitTop, PermitHeight float64
	DenialTop, DenialHeight float64
}

// buildChart returns the chart of days, or nil if days is empty.
func buildChart(days []search.Day) *chart {
	if len(days) == 0 {
		return nil
	}
	c := &chart{Width: chartDayWidth * len(days), FirstDate: days[0].Date, LastDate: days[len(days)-1].Date}
	for _, day := range days {
		c.MaxDailyCount = max(c.MaxDailyCount, day.Approved+day.Allowed+day.Rejected)
		c.Total.Allowed += day.Allowed
		c.Total.Approved += day.Approved
		c.Total.Pending += day.Pending
		c.Total.Rejected += day.Rejected
	}
	scale := chartHeight / float64(max(c.MaxDailyCount, 1))
	for i, day := range days {
		permitHeight := scale * float64(day.Approved+day.Allowed)
		denialHeight := scale * float64(day.Rejected)
		c.Bars = append(c.Bars, bar{
			Day:          day,
			X:            chartDayWidth*i + 1,
			PermitTop:    chartHeight - permitHeight,
			PermitHeight: permitHeight,
			DenialTop:    chartHeight - permitHeight - denialHeight,
			DenialHeight: denialHeight,
		})
	}
	return c
}

func (rc *requestContext) showAuditLog() error {
	query := rc.r.URL.Query()
	sinceTime, sinceErr := parseDate(query.Get("since"), 0)
	untilTime, untilErr := parseDate(query.Get("until"), 1)
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return err
	}
	filter := wire.EventFilter{
		Since:    sinceTime,
		Until:    untilTime,
		Agent:    rc.getParameter("agent"),
		Action:   rc.getParameter("action"),
		Resource: rc.getParameter("resource"),
		Signer:   rc.getParameter("signer"),
		Guard:    rc.getParameter("guard"),
	}
	switch category := rc.getParameter("show"); {
	case slices.Contains(wire.Outcomes, wire.Outcome(category)):
		filter.Outcome = wire.Outcome(category)
	case category != "all":
		filter.Type = cmp.Or(category, wire.EventDecision)
	}
	cursor, _ := strconv.ParseInt(rc.getParameter("before"), 10, 64)
	result, err := rc.service.AuditLog.FindRecentEvents(rc.r.Context(), rc.caller, filter, cursor)
	if err != nil {
		return err
	}
	body := auditLogPage{RecentPage: result, Query: query, Chart: buildChart(result.Days), TimeZone: rc.service.Now().Local().Format("MST")}
	if result.BeforeIndex > 0 {
		body.OlderPageURL = encodeQueryWith(query, "before", strconv.FormatInt(result.BeforeIndex, 10))
	}
	return rc.showPage("audit_log", page{Title: "Audit log", Section: "audit-log", AutoRefresh: result.Indexed < 100, Body: body})
}

type entryPage struct {
	*wire.Event
	// PermitRows contains the rows that describe a permit's result, charges and void.
	PermitRows [][]string
	IsVoided   bool
}

func (rc *requestContext) showEntry() error {
	index, err := strconv.ParseInt(rc.r.PathValue("entry"), 10, 64)
	if err != nil {
		return wire.Problemf(wire.CodeNotFound, "the entry index must be an integer")
	}
	event, err := rc.service.AuditLog.GetEvent(rc.r.Context(), rc.caller, index)
	if err != nil {
		return err
	}
	body := entryPage{Event: event}
	if event.Outcome.IsPermit() {
		permit, err := rc.service.Results.GetPermit(rc.r.Context(), rc.caller, index)
		if err != nil {
			return err
		}
		body.PermitRows = render.FormatPermitState(permit)
		body.IsVoided = permit.VoidEntryIndex != 0
	}
	return rc.showPage("entry", page{Title: "Entry " + strconv.FormatInt(index, 10), Section: "audit-log", Body: body})
}
