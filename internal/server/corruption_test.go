package server_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger/events"
	"github.com/parmana/parmana/internal/testutil/damage"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/store/local"
	"github.com/parmana/parmana/wire"
)

var corruptionCount = flag.Int("corruptions", 20, "the number of corruptions of a stopped store")

// consumeApprovals returns requestCount requests whose approvals are consumed.
func consumeApprovals(t *testing.T, d *testserver.Deployment, requestCount int) (requests []*wire.Request) {
	for i := range requestCount {
		request := newClaim(t, "C-1042", fmt.Sprint("C-", i))
		request.Approvals = []wire.Envelope{d.PresignApproval("asha", request)}
		d.RequireStatus("200 approved", d.RequestDecision(request, request.Approvals...))
		requests = append(requests, request)
	}
	return requests
}

func TestP2CorruptionNeverGivesASecondPermitOrLosesAnEntry(t *testing.T) {
	d := startDeploymentOnDisk(t)
	requests := consumeApprovals(t, d, 100)
	entryCount := d.CountEntries()
	d.Restart() // A copy of the open store is then equivalent to a store that crashed while it was idle.
	closedDirectory := d.DataDir
	crashedDirectory := t.TempDir()
	require.NoError(t, os.CopyFS(crashedDirectory, os.DirFS(closedDirectory)))
	d.Stop()
	defer func() { d.DataDir = closedDirectory }()

	random := rand.New(rand.NewPCG(16, 1))
	countsByResult := map[string]int{}
	d.DataDir = filepath.Join(t.TempDir(), "copy")
	for i := range *corruptionCount {
		require.NoError(t, os.RemoveAll(d.DataDir))
		require.NoError(t, os.CopyFS(d.DataDir, os.DirFS([]string{closedDirectory, crashedDirectory}[i%2])))
		description := damage.CorruptRandomFile(t, random, d.GetPath(admin.LedgerDirectory))
		s, err := d.Open(t.Context())
		if err == nil {
			require.NoError(t, s.Close(), description)
			countsByResult["harmless"]++
		} else {
			corruption, isCorruption := errors.AsType[*local.CorruptionError](err)
			require.True(t, isCorruption, "%s: %v", description, err)
			_, err = admin.RepairIndex(t.Context(), d.StorageConfig)
			if !corruption.IsRepairable {
				require.ErrorContains(t, err, ".log is corrupt", description)
				countsByResult["refused"]++
				continue
			}
			require.NoError(t, err, description)
			countsByResult["repaired"]++
		}
		d.StartServer()
		require.Equal(t, entryCount, d.CountEntries(), description)
		for _, request := range requests {
			require.Equal(t, "409 approval_used", d.RequestDecision(request, request.Approvals...).FormatStatus(), description)
		}
		d.Stop()
	}
	t.Log(countsByResult)
	require.Positive(t, countsByResult["refused"])
	require.Positive(t, countsByResult["repaired"])
}

func TestP2CorruptionWhileServingStopsDecisionsUntilRepair(t *testing.T) {
	for name, corruptIndex := range map[string]func(index []byte, nonce wire.ID) []byte{
		"consumed nonce": func(index []byte, nonce wire.ID) []byte {
			flippedNonce := nonce
			flippedNonce[15] ^= 1
			return bytes.ReplaceAll(index, nonce[:], flippedNonce[:])
		},
		"table name": func(index []byte, _ wire.ID) []byte { return bytes.ReplaceAll(index, []byte("spent"), []byte("spenu")) },
		"zeroed pages": func(index []byte, nonce wire.ID) []byte {
			for offset := bytes.Index(index, nonce[:]); offset >= 0; offset = bytes.Index(index, nonce[:]) {
				clear(index[offset/os.Getpagesize()*os.Getpagesize():][:os.Getpagesize()])
			}
			return index
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDeploymentOnDisk(t)
			request := consumeApprovals(t, d, 60)[30]
			d.Restart() // Every row is then in the index.
			path := filepath.Join(d.GetPath(admin.LedgerDirectory), "index.db")
			index, err := os.ReadFile(path)
			require.NoError(t, err)
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = file.Write(corruptIndex(index, events.ParseStatement(request.Approvals[0]).Nonce))
			require.NoError(t, errors.Join(err, file.Close()))

			d.RequireStatus("503 unavailable", d.RequestDecision(request, request.Approvals...))
			d.RequireStatus("503 unavailable", d.SendRequest("GET /readyz", "", ""))
			d.Stop()
			assert.Contains(t, d.ReadLog(), `index.db is corrupt`)
			assert.Contains(t, d.ReadLog(), "run parmanad repair")
			_, err = admin.RepairIndex(t.Context(), d.StorageConfig)
			require.NoError(t, err)
			d.StartServer()
			d.RequireStatus("409 approval_used", d.RequestDecision(request, request.Approvals...))
			permitClaim(t, d, "C-new")
		})
	}
}

func TestP2DamagedMetaPageIsNamed(t *testing.T) {
	d := startDeploymentOnDisk(t)
	permitClaim(t, d, "C-1")
	d.Stop()
	for pageIndex := range 2 {
		storage := admin.StorageConfig{DataDir: t.TempDir()}
		require.NoError(t, os.CopyFS(storage.DataDir, os.DirFS(d.DataDir)))
		path := filepath.Join(storage.GetPath(admin.LedgerDirectory), "index.db")
		index, err := os.ReadFile(path)
		require.NoError(t, err)
		index[pageIndex*os.Getpagesize()+40] ^= 1
		require.NoError(t, os.WriteFile(path, index, 0o600))
		_, err = admin.CheckConsistency(t.Context(), storage, audit.Options{})
		assert.ErrorContains(t, err, "index.db is corrupt")
	}
}
