package main

import (
	"cmp"
	"encoding/csv"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/report"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/wire"
)

// eventWriter prints a sequence of events in one format. It retains no event.
type eventWriter interface {
	writeEvent(event *wire.Event) error
	// finishOutput prints the remaining output. nextCursor is the value of --after for the next page, or empty on the last
	// page.
	finishOutput(nextCursor string) error
}

// newEventWriter returns the writer for --json, or for format, which is the value of --format.
func (a *app) newEventWriter(format string) (eventWriter, error) {
	switch {
	case a.isJSONOutput:
		encoder := terminal.NewJSONEncoder(a.stdout)
		return eventPageWriter{encoder: encoder}, writeTokens(encoder, jsontext.BeginObject, jsontext.String("items"), jsontext.BeginArray)
	case format == "csv":
		output := csv.NewWriter(a.stdout.Writer)
		return eventCSVWriter{output: output}, output.Write(report.CSVHeader)
	case format == "jsonl":
		return eventLineWriter{output: a.stdout.Writer}, nil
	}
	return &eventTableWriter{app: a}, nil
}

func writeTokens(encoder *jsontext.Encoder, tokens ...jsontext.Token) error {
	for _, token := range tokens {
		if err := encoder.WriteToken(token); err != nil {
			return err
		}
	}
	return nil
}

// eventPageWriter prints the events as one wire.Page.
type eventPageWriter struct{ encoder *jsontext.Encoder }

func (w eventPageWriter) writeEvent(event *wire.Event) error {
	return json.MarshalEncode(w.encoder, event)
}

func (w eventPageWriter) finishOutput(nextCursor string) error {
	if nextCursor == "" {
		return writeTokens(w.encoder, jsontext.EndArray, jsontext.EndObject)
	}
	return writeTokens(w.encoder, jsontext.EndArray, jsontext.String("next"), jsontext.String(nextCursor), jsontext.EndObject)
}

type eventCSVWriter struct{ output *csv.Writer }

func (w eventCSVWriter) writeEvent(event *wire.Event) error {
	return w.output.Write(report.FormatCSVRow(event))
}

func (w eventCSVWriter) finishOutput(string) error {
	w.output.Flush()
	return w.output.Error()
}

// eventLineWriter prints each event as one line of JSON.
type eventLineWriter struct{ output io.Writer }

func (w eventLineWriter) writeEvent(event *wire.Event) error {
	text, err := json.Marshal(event)
	if err == nil {
		_, err = fmt.Fprintln(w.output, terminal.EscapeInvisible(string(text)))
	}
	return err
}

func (eventLineWriter) finishOutput(string) error { return nil }

// eventTableWriter buffers the cells of each event, because the column widths depend on every row.
type eventTableWriter struct {
	app  *app
	rows [][]string
}

func (w *eventTableWriter) writeEvent(event *wire.Event) error {
	w.rows = append(w.rows, formatEventRow(event))
	return nil
}

func (w *eventTableWriter) finishOutput(string) error {
	w.app.showEventRows(w.rows)
	return nil
}

func formatEventRow(e *wire.Event) []string {
	return []string{
		strconv.FormatInt(e.Entry, 10), terminal.FormatTime(e.Time), cmp.Or(string(e.Outcome), e.Type), formatCell(e.Agent), formatCell(e.Action),
		render.FormatResourceAmount(e.Subject()), formatCell(e.Subject().ResourceID), formatCell(strings.Join(e.Signers, ",")), cmp.Or(e.Detail, strings.TrimSpace(string(e.Code)+" "+e.Rule)),
	}
}

// showEventRows prints rows, which are results of formatEventRow, under their header.
func (a *app) showEventRows(rows [][]string) {
	header := []string{"ENTRY", "TIME", "WHAT", "AGENT", "ACTION", "AMOUNT", "RESOURCE", "SIGNED BY", "DETAIL"}
	a.printTable(append([][]string{header}, rows...), "No entry matches the filters.")
}
