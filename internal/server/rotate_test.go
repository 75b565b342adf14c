package server_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/internal/token"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func issueToken(t *testing.T, d *testserver.Deployment) (tokenText string, entryIndex int64) {
	request := newClaim(t)
	request.Audience = "payments"
	permit := d.RequireStatus("200 approved", d.RequestDecision(request, d.PresignApproval("asha", request)))
	return permit.GetString("token"), permit.GetEntryIndex()
}

func isVerifiedByKeySet(t *testing.T, d *testserver.Deployment, tokenText string) bool {
	var keys token.KeySet
	require.NoError(t, jsonvalue.Decode(d.SendRequest("GET /.well-known/jwks.json", "", "").Body.AppendCanonical(nil), &keys))
	_, err := keys.VerifyToken(tokenText, d.ID)
	return err == nil
}

func TestKeysRotateWhileDaemonsServe(t *testing.T) {
	_, d := startOnPostgres(t)
	backupPath := d.ExportLedger()
	oldToken, entryIndex := issueToken(t, d)
	keyPath := filepath.Join(d.DataDir, admin.LogKeyFile)
	operatorStorage := admin.StorageConfig{DataDir: t.TempDir(), PostgresDSN: d.PostgresDSN}
	require.NoError(t, os.CopyFS(operatorStorage.DataDir, os.DirFS(d.DataDir)))
	nextKey, err := admin.PrepareKey(t.Context(), operatorStorage)
	require.NoError(t, err)
	rotation, err := admin.RotateKey(t.Context(), operatorStorage)
	require.NoError(t, err)
	require.Equal(t, nextKey.VerifierKey, rotation.LogKey)

	// A daemon that lacks the new key must not sign with the retired key.
	d.RequireStatus("503 unavailable", d.RequestDecision(newClaim(t)))
	d.RequireStatus("503 unavailable", d.SendRequest("GET /readyz", "", ""))
	assert.Contains(t, d.ReadLog(), "copy log.key")
	keys, err := operatorStorage.ReadKeys()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(keyPath, keys.Encode(), 0o600))
	newToken, newEntryIndex := issueToken(t, d)
	assert.True(t, isVerifiedByKeySet(t, d, newToken))
	assert.True(t, isVerifiedByKeySet(t, d, oldToken))
	assert.Contains(t, d.SendRequest("GET /.well-known/jwks.json", "", "").Body.String(), rotation.TokenKey)

	backupPaths := []string{backupPath, d.ExportLedger()}
	d.AdvanceClock(wire.TokenLifetime + time.Second)
	assert.False(t, isVerifiedByKeySet(t, d, oldToken))
	d.RequireStatus("200", d.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", entryIndex), "Bearer "+oldToken, `{"status": "done"}`))
	claims, err := token.KeySet{Keys: []token.Key{token.NewPublicKey(nextKey.TokenSigningKey)}}.VerifyToken(newToken, d.ID)
	require.NoError(t, err)
	forgedToken, err := token.SignToken(keys[0].TokenSigningKey, d.ID, testserver.Agent, "", claims.ID, claims.TokenPayload)
	require.NoError(t, err)
	d.RequireStatus("401 unauthenticated", d.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", newEntryIndex), "Bearer "+forgedToken, `{"status": "done"}`))
	assert.Len(t, d.SendGet("/v1/events?type=rotation").Body.Get("items").Items(), 1)

	for _, exportPath := range backupPaths {
		restoredStorage := admin.StorageConfig{DataDir: t.TempDir()}
		_, err = admin.RestoreExport(t.Context(), restoredStorage, exportPath, keyPath, audit.Options{})
		require.NoError(t, err)
		report, err := admin.CheckConsistency(t.Context(), restoredStorage, audit.Options{})
		require.NoError(t, err)
		require.Len(t, report.Rotations, 1)
		assert.Equal(t, nextKey.VerifierKey, report.Rotations[0].LogKey, "a retired key stays retired")
	}
}
