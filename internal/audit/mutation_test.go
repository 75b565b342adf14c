package audit_test

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/ledger"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/wire"
)

// buildScalarMutations returns one copy of text for each scalar, with that scalar changed, keyed by JSON pointer.
func buildScalarMutations(t *testing.T, text []byte) map[string][]byte {
	variants := map[string][]byte{}
	decoder := jsontext.NewDecoder(bytes.NewReader(text))
	for decoder.InputOffset() < int64(len(text)) {
		if kind := decoder.PeekKind(); strings.ContainsRune("{}[]", rune(kind)) {
			mustSucceed(decoder.ReadToken())
			continue
		}
		mutatedValue := mustSucceed(decoder.ReadValue()).Clone()
		if kind, length := decoder.StackIndex(decoder.StackDepth()); kind == '{' && length%2 == 1 {
			continue // a member's name
		}
		endOffset := int(decoder.InputOffset())
		startOffset := endOffset - len(mutatedValue)
		switch mutatedValue.Kind() {
		case '"':
			if last := &mutatedValue[len(mutatedValue)-2]; *last == '1' {
				*last = '2'
			} else {
				*last = '1'
			}
		case '0':
			mutatedValue = fmt.Append(nil, mustSucceed(strconv.Atoi(string(mutatedValue)))+1)
		default:
			require.Equal(t, "true", string(mutatedValue))
			mutatedValue = []byte("false")
		}
		variants[string(decoder.StackPointer())] = slices.Concat(text[:startOffset], mutatedValue, text[endOffset:])
	}
	return variants
}

// TestP6ChangedDerivedFieldFailsVerification simulates an operator who changes one field of one entry and signs a
// new checkpoint.
func TestP6ChangedDerivedFieldFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	h.ActivateExample(wire.KindTool, "crm-tools.json")
	h.ActivateExample(wire.KindPlaybook, "playbooks/support/1.0.0/playbook.json")
	h.ActivateGuard("TWO", `"effect": "escalate", "role": "approver", "quorum": 2, "scope": {"effects": ["write"], "actions": ["crm.*"]}`)
	h.ActivateGuard("WATCH", `"effect": "deny", "mode": "monitor", "scope": {"actions": ["crm.*"]}, "conditions": [{"fact": "time", "operator": "within", "value": {"zone": "UTC"}}]`)
	h.RequireStatus("200", h.SendRequest("POST /v1/turns", "Bearer "+h.Token, `{"playbook": "support", "session": "s", "messages": [{"role": "tool", "name": "shop__find_order", "content": "{\"flaggedForFraud\": true}"}]}`))
	updateCall := h.NewToolCall("crm.update", `{}`)
	updateCall.Session = "s"
	h.SubmitPending(updateCall)
	h.RequireStatus("200", h.SendRequest(fmt.Sprintf("POST /v1/decisions/%d/result", h.permitIndex), "Bearer "+h.Token, `{"status": "done"}`))
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))

	// These fields are inputs, which replay cannot derive.
	inputFields := regexp.MustCompile(`^/(time|decision/request/.*|decision/zones/0/seconds|result/(status|by))$`)
	lines := bytes.Split(h.export, []byte("\n"))
	mutationCount := 0
	for index, line := range lines[:len(lines)-2] {
		entry := mustSucceed(ledger.DecodeEntry(line))
		if entry.Decision == nil && entry.Result == nil {
			continue
		}
		for pointer, variant := range buildScalarMutations(t, line) {
			mutatedValue, decodeErr := ledger.DecodeEntry(variant)
			if decodeErr != nil || inputFields.MatchString(pointer) || strings.HasSuffix(pointer, "/entry") && strings.Count(pointer, "/") < 4 ||
				pointer == "/decision/answer/reason" && !audit.IsReasonCompared(semantics.Current, &entry.Decision.Response) {
				continue
			}
			_, err := h.verifyExport(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry { return append(allEntries[:index], mutatedValue) }))
			assert.ErrorAs(t, err, new(*audit.Failure), "%s of entry %d", pointer, index)
			mutationCount++
		}
	}
	assert.Greater(t, mutationCount, 100)
	_, err := h.verifyExport(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		allEntries[len(allEntries)-2].Decision.ZoneOffsets[0].Seconds = -3601
		return allEntries
	}))
	assert.ErrorContains(t, err, "the recorded UTC offset")
}

func TestP6LogMustMatchCheckpointsAndHaveOneGenesis(t *testing.T) {
	h := newTestLedger(t)
	lines := bytes.SplitAfter(h.export, []byte("\n"))
	truncatedExport := h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry { return allEntries[:len(allEntries)-1] })
	forkedExport := h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		allEntries[h.permitIndex].Decision.Request.Session = "other"
		return allEntries
	})
	getFinalCheckpoint := func(export []byte) []byte { return export[bytes.LastIndexByte(export, '\n')+1:] }
	entryBytes := slices.Concat(lines[:len(lines)-2]...)
	_, err := h.verifyExport(forkedExport)
	require.NoError(t, err)
	_, err = h.verifyExport(forkedExport, h.SendGet("/v1/session").GetString("checkpoint"))
	require.ErrorContains(t, err, "does not match the trusted checkpoint")
	_, err = h.verifyExport(h.export, "not a checkpoint")
	require.ErrorContains(t, err, "--checkpoint file is corrupt")
	keys := mustSucceed(h.ReadKeys())
	for expectedDetail, export := range map[string][]byte{
		"does not match the log's own checkpoint": slices.Concat(entryBytes, getFinalCheckpoint(forkedExport)),
		"comes after the log's own checkpoint":    slices.Concat(entryBytes, getFinalCheckpoint(truncatedExport)),
		"must be a genesis entry": h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
			return append(allEntries, &ledger.Entry{Time: h.Now(), Genesis: allEntries[0].Genesis})
		}),
		"was signed for entry 1": h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
			return append(allEntries, &ledger.Entry{Time: h.Now(), Rotation: mustSucceed(ledger.SignRotation(1, keys[0], keys[0]))})
		}),
		"already recorded": h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
			return append(allEntries, &ledger.Entry{Time: h.Now(), Statement: allEntries[2].Statement})
		}),
	} {
		_, err := h.verifyExport(export)
		assert.ErrorContains(t, err, expectedDetail)
	}
}

func TestP6DecisionForExpiredAgentFailsVerification(t *testing.T) {
	h := newTestLedger(t)
	agent := h.NewAgentDocument()
	agent.ExpiresAt = h.Now().Add(time.Hour)
	h.ProposeAndApprove(wire.KindAgent, testserver.EncodeJSON(t, agent))
	last := h.RequireStatus("403 no_policy", h.RequestDecision(&wire.Request{Action: "other"})).GetEntryIndex()
	h.export = mustSucceed(os.ReadFile(h.ExportLedger()))
	_, err := h.verifyExport(h.forgeExport(func(allEntries []*ledger.Entry) []*ledger.Entry {
		allEntries[last].Time = agent.ExpiresAt
		return allEntries
	}))
	assert.ErrorContains(t, err, "had expired")
}
