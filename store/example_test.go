package store_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/parmana/parmana/store"
	"github.com/parmana/parmana/store/bolt"
)

// This example commits three rows in one transaction, and scans a key range from a snapshot.
func Example() {
	directory, err := os.MkdirTemp("", "store-example-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(directory)
	s, err := bolt.Create(filepath.Join(directory, "example.db"))
	if err != nil {
		panic(err)
	}
	defer s.Close()

	ctx := context.Background()
	claimsTable := store.Table{Name: "claims"}
	err = s.Update(ctx, func(writer store.Writer) error {
		return store.ApplyWrites(writer, []store.Write{
			{Table: claimsTable, Key: []byte("C-3"), Value: []byte("pending")},
			{Table: claimsTable, Key: []byte("C-1"), Value: []byte("approved")},
			{Table: claimsTable, Key: []byte("C-2"), Value: []byte("rejected")},
		})
	})
	if err != nil {
		panic(err)
	}

	err = s.View(ctx, func(reader store.Reader) error {
		// The upper bound is exclusive.
		return reader.Scan(claimsTable, nil, []byte("C-3"), func(key, value []byte) error {
			fmt.Printf("%s: %s\n", key, value)
			return nil
		})
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// C-1: approved
	// C-2: rejected
}
