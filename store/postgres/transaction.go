package postgres

import (
	"context"
	"errors"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parmana/parmana/store"
)

const (
	// A scan's page size grows from firstPageRows to maxPageRows, because most scans stop at their first row.
	firstPageRows = 4
	maxPageRows   = 256
	// A value larger than maxPagedValueBytes is omitted from its page, and fetched when the scan reaches it.
	maxPagedValueBytes = 128 << 10
	maxCachedBytes     = 32 << 20
)

// transaction caches the rows that it reads, which no other transaction can change in its view. It buffers its
// writes, applies them to read results, and sends them to the server with the commit.
type transaction struct {
	ctx  context.Context
	conn *pgx.Conn
	// batch contains the statements for the next round trip.
	batch pgx.Batch
	// batchErr is the error of the first failed round trip, after which the server has aborted the transaction.
	batchErr error
	// acquireLock is set in a write transaction until its first round trip, which it makes.
	acquireLock func(reads []*pgx.QueuedQuery) error

	pages       map[keySpan]page
	cachedBytes int
	// writes maps a table name and an encoded key to a value, or to nil for a deletion.
	writes map[string]map[string][]byte
}

// keySpan is the range [lowKey, highKey) of encoded keys.
type keySpan struct{ lowKey, highKey string }

// page contains the first rows of a keySpan.
type page struct {
	rows    []row
	hasMore bool
}

type row struct {
	key   string
	value []byte
}

func encodeKey(table store.Table, key []byte) string { return table.Name + "\x00" + string(key) }

func newKeySpan(r store.Range) keySpan {
	if r.EndKey == nil {
		return keySpan{lowKey: encodeKey(r.Table, r.StartKey), highKey: r.Table.Name + "\x01"}
	}
	return keySpan{lowKey: encodeKey(r.Table, r.StartKey), highKey: encodeKey(r.Table, r.EndKey)}
}

func (t *transaction) sendBatch() error {
	if t.acquireLock != nil {
		t.batchErr = t.acquireLock(t.batch.QueuedQueries)
		t.acquireLock = nil
	} else if t.batchErr == nil {
		ctx, cancel := context.WithTimeout(t.ctx, roundTripTimeout)
		defer cancel()
		t.batchErr = t.conn.SendBatch(ctx, &t.batch).Close()
	}
	t.batch = pgx.Batch{}
	return t.batchErr
}

const selectPagesSQL = `
	SELECT n, key, CASE WHEN octet_length(value) <= $4 THEN value END
	FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY AS span (low, high, n),
	LATERAL (SELECT key, value FROM parmana_rows WHERE key >= low AND key < high ORDER BY key LIMIT $3) AS page`

// fetchPages reads up to rowLimit rows of each of spans in one round trip. Values larger than maxValueBytes are nil.
func (t *transaction) fetchPages(spans []keySpan, rowLimit, maxValueBytes int) ([]page, error) {
	lowKeys := make([][]byte, len(spans))
	highKeys := make([][]byte, len(spans))
	pages := make([]page, len(spans))
	for i, s := range spans {
		lowKeys[i] = []byte(s.lowKey)
		highKeys[i] = []byte(s.highKey)
	}
	if t.cachedBytes > maxCachedBytes {
		t.pages = map[keySpan]page{}
		t.cachedBytes = 0
	}
	t.batch.Queue(selectPagesSQL, pgtype.FlatArray[[]byte](lowKeys), pgtype.FlatArray[[]byte](highKeys), rowLimit, maxValueBytes).Query(func(rows pgx.Rows) error {
		var n int
		var key, value []byte
		_, err := pgx.ForEachRow(rows, []any{&n, &key, &value}, func() error {
			pages[n-1].rows = append(pages[n-1].rows, row{key: string(key), value: value})
			t.cachedBytes += len(key) + len(value)
			return nil
		})
		return err
	})
	if err := t.sendBatch(); err != nil {
		return nil, err
	}
	for i, s := range spans {
		slices.SortFunc(pages[i].rows, compareRowKeys) // SQL does not guarantee the row order of a join.
		pages[i].hasMore = len(pages[i].rows) == rowLimit
		t.pages[s] = pages[i]
		t.cachedBytes += len(s.lowKey) + len(s.highKey)
	}
	return pages, nil
}

func compareRowKeys(a, b row) int { return strings.Compare(a.key, b.key) }

func (t *transaction) Prefetch(ranges iter.Seq[store.Range]) (err error) {
	var spans []keySpan
	for r := range ranges {
		if s := newKeySpan(r); !t.isCached(s) {
			spans = append(spans, s)
		}
	}
	if len(spans) > 0 {
		_, err = t.fetchPages(spans, 1, maxPagedValueBytes)
	}
	return err
}

func (t *transaction) isCached(s keySpan) bool {
	_, isPageCached := t.pages[s]
	return isPageCached
}

func (t *transaction) Get(table store.Table, key []byte) ([]byte, error) {
	encodedKey := encodeKey(table, key)
	if value, isWritten := t.writes[table.Name][encodedKey]; isWritten {
		return value, nil
	}
	return t.getStoredValue(encodedKey)
}

func (t *transaction) getStoredValue(key string) ([]byte, error) {
	s := keySpan{lowKey: key, highKey: key + "\x00"}
	keyPage, isPageCached := t.pages[s]
	if !isPageCached || len(keyPage.rows) > 0 && keyPage.rows[0].value == nil {
		pages, err := t.fetchPages([]keySpan{s}, 1, math.MaxInt32)
		if err != nil {
			return nil, err
		}
		keyPage = pages[0]
	}
	if len(keyPage.rows) == 0 {
		return nil, nil
	}
	return keyPage.rows[0].value, nil
}

func (t *transaction) Scan(table store.Table, startKey, endKey []byte, visitRow func(key, value []byte) error) error {
	remainingSpan := newKeySpan(store.Range{Table: table, StartKey: startKey, EndKey: endKey})
	for rowLimit := firstPageRows; remainingSpan.lowKey < remainingSpan.highKey; rowLimit = min(8*rowLimit, maxPageRows) {
		nextPage, isPageCached := t.pages[remainingSpan]
		if !isPageCached {
			pages, err := t.fetchPages([]keySpan{remainingSpan}, rowLimit, maxPagedValueBytes)
			if err != nil {
				return err
			}
			nextPage = pages[0]
		}
		coveredSpan := remainingSpan
		if nextPage.hasMore {
			coveredSpan.highKey = nextPage.rows[len(nextPage.rows)-1].key + "\x00"
		}
		for _, r := range applyWrites(nextPage.rows, t.writes[table.Name], coveredSpan) {
			var err error
			if r.value == nil {
				r.value, err = t.getStoredValue(r.key)
			}
			if err == nil {
				err = visitRow([]byte(r.key[len(table.Name)+1:]), r.value)
			}
			if errors.Is(err, store.ErrStop) {
				return nil
			} else if err != nil {
				return err
			}
		}
		remainingSpan.lowKey = coveredSpan.highKey
	}
	return nil
}

// applyWrites returns storedRows, which are the rows of span, with the buffered writes applied.
func applyWrites(storedRows []row, writes map[string][]byte, span keySpan) []row {
	if len(writes) == 0 {
		return storedRows
	}
	rows := slices.DeleteFunc(slices.Clone(storedRows), func(r row) bool {
		_, isWritten := writes[r.key]
		return isWritten
	})
	for key, value := range writes {
		if value != nil && span.lowKey <= key && key < span.highKey {
			rows = append(rows, row{key: key, value: value})
		}
	}
	slices.SortFunc(rows, compareRowKeys)
	return rows
}

func (t *transaction) Put(table store.Table, key, value []byte) error {
	if t.writes[table.Name] == nil {
		t.writes[table.Name] = map[string][]byte{}
	}
	t.writes[table.Name][encodeKey(table, key)] = value
	return nil
}

func (t *transaction) Delete(table store.Table, key []byte) error { return t.Put(table, key, nil) }

// maxStatementBytes splits a large commit into statements far below PostgreSQL's 1 GiB message limit.
const maxStatementBytes = 16 << 20

const upsertSQL = `INSERT INTO parmana_rows SELECT * FROM unnest($1::bytea[], $2::bytea[]) ON CONFLICT (key) DO UPDATE SET value = excluded.value`

func (t *transaction) commit() error {
	// The schema version must be checked before the round trip that commits.
	if t.acquireLock != nil {
		if err := t.sendBatch(); err != nil {
			return err
		}
	}
	var keys, values, deletedKeys [][]byte
	statementBytes := 0
	queueUpsert := func() {
		t.batch.Queue(upsertSQL, pgtype.FlatArray[[]byte](keys), pgtype.FlatArray[[]byte](values))
		keys = nil
		values = nil
		statementBytes = 0
	}
	for _, writes := range t.writes {
		for _, key := range slices.Sorted(maps.Keys(writes)) {
			if writes[key] == nil {
				deletedKeys = append(deletedKeys, []byte(key))
				continue
			}
			if statementBytes > maxStatementBytes {
				queueUpsert()
				_ = t.sendBatch() // t.batchErr retains any error, and the last round trip returns it.
			}
			keys = append(keys, []byte(key))
			values = append(values, writes[key])
			statementBytes += len(writes[key])
		}
	}
	queueUpsert()
	if len(deletedKeys) > 0 {
		t.batch.Queue(`DELETE FROM parmana_rows WHERE key = ANY ($1)`, deletedKeys)
	}
	t.batch.Queue("COMMIT")
	return confirmReplication(t.conn, t.sendBatch)
}
