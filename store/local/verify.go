package local

import (
	"bytes"
	"context"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/local/internal/segments"
)

// Verify reads the whole index and the whole log, and returns a *CorruptionError if any part does not match its
// checksum. Transactions can run meanwhile.
func (s *Store) Verify(ctx context.Context) error {
	if err := s.verifyLog(ctx); err != nil {
		return s.recordFailure(err)
	}
	return s.recordFailure(s.index.Verify(ctx))
}

func (s *Store) verifyLog(ctx context.Context) error {
	s.mutex.Lock()
	endPosition := s.activeMemtable.logEnd
	s.mutex.Unlock()
	for position := segments.StartPosition; position < endPosition; {
		if err := ctx.Err(); err != nil {
			return err
		}
		frame, err := s.log.ReadFrame(position)
		if err != nil {
			return err
		}
		mismatchedRows, err := s.log.ListMismatchedRows(frame)
		if err != nil {
			return err
		}
		for _, row := range mismatchedRows {
			if err := s.checkRowIsReplaced(ctx, row); err != nil {
				return err
			}
		}
		position = frame.NextPosition
	}
	return nil
}

// checkRowIsReplaced returns an error if row, whose value does not match its checksum, is still current. Otherwise
// the value has been scrubbed, or is no longer needed.
func (s *Store) checkRowIsReplaced(ctx context.Context, row store.Write) error {
	return s.View(ctx, func(reader store.Reader) error {
		currentValue, err := reader.(*transaction).getStoredValue(row.Table, row.Key)
		if location, _ := segments.FindLocation(row.Value); bytes.Equal(currentValue, row.Value) {
			return s.log.NewCorruptionError(location.Position, segments.ProblemValueChecksum)
		}
		return err
	})
}
