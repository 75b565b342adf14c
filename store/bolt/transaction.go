package bolt

import (
	"bytes"
	"errors"
	"iter"

	"go.etcd.io/bbolt"

	"github.com/parmana/parmana/store"
)

type transaction struct {
	tx      *bbolt.Tx
	buckets map[string]*bbolt.Bucket
}

// getBucket returns the bucket of table, or nil if table was never written.
func (t transaction) getBucket(table store.Table) *bbolt.Bucket {
	bucket, isCached := t.buckets[table.Name]
	if !isCached {
		bucket = t.tx.Bucket([]byte(table.Name))
		t.buckets[table.Name] = bucket
	}
	return bucket
}

func (t transaction) Get(table store.Table, key []byte) ([]byte, error) {
	if bucket := t.getBucket(table); bucket != nil {
		return bucket.Get(key), nil
	}
	return nil, nil
}

func (t transaction) Scan(table store.Table, startKey, endKey []byte, visitRow func(key, value []byte) error) error {
	bucket := t.getBucket(table)
	if bucket == nil {
		return nil
	}
	cursor := bucket.Cursor()
	for key, value := cursor.Seek(startKey); key != nil && (endKey == nil || bytes.Compare(key, endKey) < 0); key, value = cursor.Next() {
		if err := visitRow(key, value); errors.Is(err, store.ErrStop) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t transaction) Put(table store.Table, key, value []byte) (err error) {
	bucket := t.getBucket(table)
	if bucket == nil {
		if bucket, err = t.tx.CreateBucket([]byte(table.Name)); err != nil {
			return err
		}
		t.buckets[table.Name] = bucket
	}
	if table.IsAppended {
		bucket.FillPercent = 1
	}
	return bucket.Put(key, value)
}

func (t transaction) Delete(table store.Table, key []byte) error {
	if bucket := t.getBucket(table); bucket != nil {
		return bucket.Delete(key)
	}
	return nil
}

func (transaction) Prefetch(iter.Seq[store.Range]) error { return nil }
