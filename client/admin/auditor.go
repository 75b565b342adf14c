package admin

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/parmana/parmana/client/internal/transport"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/wire"
)

// FetchCheckpoint returns the log's latest checkpoint, after verifying its signature. If the log key was ever replaced,
// only verifying an export proves that the signing key belongs to the deployment.
func (p *Person) FetchCheckpoint(ctx context.Context) (string, error) {
	login, _, err := p.createLogin(ctx)
	if err != nil {
		return "", err
	}
	return login.caller.Checkpoint, nil
}

// ExportLedger writes every entry up to the latest checkpoint to output, and returns the entry count. It fails if the
// entries do not match the checkpoint's root. onProgress may be nil.
func (p *Person) ExportLedger(ctx context.Context, output io.Writer, onProgress func(completedCount, totalCount int64)) (int64, error) {
	initialLogin, _, err := p.createLogin(ctx)
	if err != nil {
		return 0, err
	}
	var tree ledger.Tree
	for treeSize := initialLogin.checkpoint.Size; tree.Size < treeSize; {
		login, err := p.getLogin(ctx)
		if err != nil {
			return 0, err
		}
		query := url.Values{"from": {strconv.FormatInt(tree.Size, 10)}, "to": {strconv.FormatInt(treeSize, 10)}}
		response, err := p.connection.SendRequest(ctx, transport.Call{Path: transport.LedgerPath, Query: query, Authorization: login.authorization})
		if err != nil {
			return 0, err
		}
		if len(response.Body) == 0 {
			break
		}
		for line := range bytes.Lines(response.Body) {
			if _, err := tree.Append(nil, bytes.TrimSuffix(line, []byte("\n"))); err != nil {
				return 0, err
			}
		}
		if _, err := output.Write(response.Body); err != nil {
			return 0, err
		}
		if onProgress != nil {
			onProgress(tree.Size, treeSize)
		}
	}
	if root, err := tree.ComputeRoot(); err != nil || root != initialLogin.checkpoint.Root {
		return 0, errors.New("the entries that the daemon sent do not match its checkpoint; have its operator run parmanad check")
	}
	trailer, err := json.Marshal(ledger.ExportTrailer{Checkpoint: initialLogin.caller.Checkpoint})
	if err == nil {
		_, err = output.Write(append(trailer, '\n'))
	}
	return tree.Size, err
}

// ListEvents returns a page of the events that match filter, starting at the entry index startIndex. An empty page can still
// have a Next, which is the index of the last entry examined.
func (p *Person) ListEvents(ctx context.Context, filter wire.EventFilter, startIndex int64) (*wire.Page[wire.Event], error) {
	query := transport.BuildQuery(map[string]string{
		"agent": filter.Agent, "action": filter.Action, "resource": filter.Resource, "signer": filter.Signer, "guard": filter.Guard, "type": filter.Type, "outcome": string(filter.Outcome),
	})
	for name, timeBound := range map[string]time.Time{"since": filter.Since, "until": filter.Until} {
		if !timeBound.IsZero() {
			query.Set(name, timeBound.Format(time.RFC3339Nano))
		}
	}
	if startIndex > 0 {
		query.Set("after", strconv.FormatInt(startIndex-1, 10))
	}
	return sendRequest[wire.Page[wire.Event]](ctx, p, transport.Call{Path: "/v1/events", Query: query})
}

// GetEvidence returns the evidence for the entry indexes in sampleIndexes. The caller must verify it.
func (p *Person) GetEvidence(ctx context.Context, sampleIndexes []int64) (*wire.Evidence, error) {
	indexTexts := make([]string, len(sampleIndexes))
	for i, index := range sampleIndexes {
		indexTexts[i] = strconv.FormatInt(index, 10)
	}
	return getJSON[wire.Evidence](ctx, p, "/v1/evidence/"+strings.Join(indexTexts, ","))
}
