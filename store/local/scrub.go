package local

import (
	"bytes"
	"context"
	"sync"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// scrubTable contains the location of each detached value whose row was replaced or deleted, until that value is
// overwritten. A location is written in the same transaction as the deletion, so a crash only delays the scrub.
var scrubTable = store.Table{Name: "\x01scrub"}

func buildScrubRequest(location segments.Location) *store.Write {
	key, _ := location.AppendBinary(nil)
	return &store.Write{Table: scrubTable, Key: key, Value: []byte{1}}
}

// Scrub overwrites the values of detached tables that have been replaced or deleted, and returns once that is
// durable. The store also does this by itself, every few seconds.
func (s *Store) Scrub(ctx context.Context) error {
	s.scrubMutex.Lock()
	defer s.scrubMutex.Unlock()
	var locations []segments.Location
	var deletions []store.Write
	err := s.View(ctx, func(reader store.Reader) error {
		return reader.Scan(scrubTable, nil, nil, func(key, _ []byte) error {
			locations = append(locations, segments.DecodeLocation(key))
			deletions = append(deletions, store.Write{Table: scrubTable, Key: bytes.Clone(key)})
			return nil
		})
	})
	if err != nil || len(locations) == 0 {
		return err
	}
	s.waitForOpenReaders()
	if err := s.log.ScrubValues(locations); err != nil {
		return s.recordFailure(err)
	}
	return s.Update(ctx, func(writer store.Writer) error { return store.ApplyWrites(writer, deletions) })
}

// waitForOpenReaders waits for the read transactions that may still refer to a deleted value.
func (s *Store) waitForOpenReaders() {
	s.mutex.Lock()
	openReaders := s.openReaders
	s.openReaders = new(sync.WaitGroup)
	s.mutex.Unlock()
	openReaders.Wait()
}
