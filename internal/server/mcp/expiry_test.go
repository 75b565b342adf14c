package mcp_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/service"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/wire"
)

// callTable is the table in which package calls stores replies, in base64.
var callTable = store.Table{Name: "calls", IsDetached: true}

// countStoredReplies returns the number of rows of callTable that have a reply.
func countStoredReplies(t require.TestingT, s store.Store) (replyCount int) {
	require.NoError(t, s.View(context.Background(), func(reader store.Reader) error {
		return reader.Scan(callTable, nil, nil, func(_, encodedCall []byte) error {
			replyCount += bytes.Count(encodedCall, []byte(`"reply":`))
			return nil
		})
	}))
	return replyCount
}

func waitForReplyCount(t *testing.T, s store.Store, expectedCount int) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, expectedCount, countStoredReplies(c, s)) }, 20*time.Second, 20*time.Millisecond)
}

// listFilesContaining returns the paths of the files under directory that contain text.
func listFilesContaining(t require.TestingT, directory, text string) (paths []string) {
	files := os.DirFS(directory)
	require.NoError(t, fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(files, path)
		if bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestP7UnfetchedReplyIsRemovedWhenItsRetentionEnds(t *testing.T) {
	f := newFixture(t)
	// The reply echoes the arguments. Only the stored reply has them in base64, at any alignment.
	arguments := fmt.Sprintf(`{"slow": %q}`, strings.Repeat("Z", 300))
	encodedReply := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("Z", 240)))
	firstRequest := f.approveCall(f.callTool("bank__send_payment", arguments))
	go f.callTool("bank__send_payment", arguments)
	f.waitForCall()
	f.sendMessage(t.Context(), `"method": "notifications/cancelled", "params": {"requestId": 1}`)
	close(f.unblockSignal)
	f.waitForResults("done")
	require.Equal(t, 1, countStoredReplies(t, f.store))
	if f.PostgresDSN == "" {
		require.NotEmpty(t, listFilesContaining(t, f.DataDir, encodedReply))
	}

	f.AdvanceClock(14*wire.Day + time.Minute)
	waitForReplyCount(t, f.store, 0)
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Empty(c, listFilesContaining(c, f.DataDir, encodedReply)) }, 30*time.Second, 500*time.Millisecond)

	f.AdvanceClock(-14 * wire.Day)
	assert.Contains(t, f.callToolForText("bank__send_payment", arguments), "unknown", "after a clock correction, the call blocks identical calls again")
	f.AdvanceClock(14 * wire.Day)
	secondID := f.callTool("bank__send_payment", arguments).ResolvePointer("/_meta/parmana/pending/id").Text()
	assert.Empty(t, firstRequest.Request.RequestID)
	assert.Equal(t, "again-1", f.SendGet("/v1/pending/"+secondID).Body.ResolvePointer("/request/requestId").Text(), "the generation is retained")
	assert.Len(t, f.receivedCalls, 1)
}

// writeCountingStore records the largest number of rows of callTable that one transaction has written.
type writeCountingStore struct {
	store.Store
	maxRowCount atomic.Int64
}

type countingWriter struct {
	store.Writer
	rowCount int64
}

func (w *countingWriter) Put(table store.Table, key, value []byte) error {
	if table == callTable {
		w.rowCount++
	}
	return w.Writer.Put(table, key, value)
}

func (s *writeCountingStore) Update(ctx context.Context, write func(store.Writer) error) error {
	return s.Store.Update(ctx, func(writer store.Writer) error {
		counter := &countingWriter{Writer: writer}
		err := write(counter)
		s.maxRowCount.Store(max(s.maxRowCount.Load(), counter.rowCount))
		return err
	})
}

func TestP7ReplySweepIsBoundedAndKeepsUnexpiredReplies(t *testing.T) {
	for name, test := range map[string]struct{ rowCount, replyBytes, expectedMaxRows int }{
		"many replies":  {rowCount: 600, replyBytes: 10, expectedMaxRows: 256},
		"large replies": {rowCount: 6, replyBytes: 1 << 20, expectedMaxRows: 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			countingStore := new(writeCountingStore)
			d := testserver.Start(t, func(config *service.Config) { countingStore.Store, config.Store = config.Store, countingStore })
			reply := base64.StdEncoding.EncodeToString(make([]byte, test.replyBytes))
			buildRow := func(key string, callTime time.Time) store.Write {
				encodedCall := fmt.Appendf(nil, `{"entry":1,"time":%q,"status":"done","reply":%q}`, callTime.Format(time.RFC3339), reply)
				return store.Write{Table: callTable, Key: []byte(key), Value: encodedCall}
			}
			rows := []store.Write{buildRow("a recent call", d.Now().Add(time.Hour))}
			for rowIndex := range test.rowCount {
				rows = append(rows, buildRow(fmt.Sprint("old call ", rowIndex), d.Now()))
			}
			require.NoError(t, countingStore.Store.Update(t.Context(), func(writer store.Writer) error { return store.ApplyWrites(writer, rows) }))

			d.AdvanceClock(14*wire.Day + time.Minute)
			waitForReplyCount(t, countingStore, 1)
			assert.LessOrEqual(t, countingStore.maxRowCount.Load(), int64(test.expectedMaxRows))
			assert.Equal(t, 1, countStoredReplies(t, countingStore))
		})
	}
}
