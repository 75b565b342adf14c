package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/internal/authn"
	"github.com/parmana/parmana/wire"
)

func parseEntryIndex(text string) (int64, error) {
	index, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0, errors.New("expected an entry index, which is a non-negative integer")
	}
	return int64(index), nil
}

func (s *server) exportLedger(w http.ResponseWriter, r *http.Request) error {
	caller, reservation, err := s.authenticateAndReserveMemory(r)
	if err != nil {
		return err
	}
	defer reservation.Release()
	params := newParameterReader(r)
	startIndex := readParameter(params, "from", parseEntryIndex)
	endIndex := readParameter(params, "to", parseEntryIndex)
	if err := params.checkParameters(); err != nil {
		return err
	}
	if err := startPageRead(r, caller, &reservation); err != nil {
		return err
	}
	lines, err := s.service.AuditLog.ExportLines(r.Context(), caller, startIndex, cmp.Or(endIndex, math.MaxInt64))
	if err == nil {
		reservation.ResizeForResponse(cap(lines))
		writeResponse(w, http.StatusOK, []string{"application/jsonl"}, lines)
	}
	return err
}

func (s *server) listEvents(params *parameterReader) readFunc[*wire.Page[wire.Event]] {
	parseTime := func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) }
	filter := wire.EventFilter{
		Since:    readParameter(params, "since", parseTime),
		Until:    readParameter(params, "until", parseTime),
		Agent:    params.readString("agent"),
		Action:   params.readString("action"),
		Resource: params.readString("resource"),
		Signer:   params.readString("signer"),
		Guard:    params.readString("guard"),
		Type:     params.readEnum("type", wire.EventTypes...),
		Outcome:  wire.Outcome(params.readEnum("outcome", string(wire.Approve), string(wire.Allow), string(wire.Pending), string(wire.Reject))),
	}
	startIndex := readParameter(params, "after", func(text string) (int64, error) {
		afterIndex, err := parseEntryIndex(text)
		return afterIndex + 1, err
	})
	return func(ctx context.Context, caller authn.Caller) (*wire.Page[wire.Event], error) {
		return s.service.AuditLog.FindEvents(ctx, caller, filter, startIndex)
	}
}

func (s *server) runBacktest(w http.ResponseWriter, r *http.Request) error {
	caller, reservation, err := s.authenticateAndReserveMemory(r)
	if err != nil {
		return err
	}
	defer reservation.Release()
	query, err := parseBody(w, r, &reservation, getDocumentLimit(caller), parseJSON[wire.BacktestQuery])
	if err != nil {
		return err
	}
	reservation.EndWork()
	result, err := readUntilDisconnect(r, func(ctx context.Context) (*wire.BacktestResult, error) {
		return s.service.Backtests.RunBacktest(ctx, caller, query)
	})
	if err != nil {
		return err
	}
	return writeResult(w, &reservation, http.StatusOK, result)
}

func (s *server) getEvidence(params *parameterReader) readFunc[*wire.Evidence] {
	var entryIndexes []int64
	for text := range strings.SplitSeq(params.request.PathValue("entries"), ",") {
		index, err := parseEntryIndex(text)
		params.recordError("entries", err)
		entryIndexes = append(entryIndexes, index)
	}
	return func(ctx context.Context, caller authn.Caller) (*wire.Evidence, error) {
		return s.service.AuditLog.GatherEvidence(ctx, caller, entryIndexes)
	}
}
