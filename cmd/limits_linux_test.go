package cmd_test

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// maxMemoryBytes is the daemon's RLIMIT_DATA. The daemon crashes if it maps more private memory.
const maxMemoryBytes = 1 << 30

func joinGenerated(count int, generateItem func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = generateItem(i)
	}
	return strings.Join(items, ",")
}

// padJSON returns size bytes of JSON between prefix and suffix, padded with the values that use the most memory per
// input byte.
func padJSON(size int, prefix, suffix string) string {
	paddingSize := size - len(prefix) - len(suffix) - len("0")
	return prefix + strings.Repeat("[],", paddingSize/3) + strings.Repeat(" ", paddingSize%3) + "0" + suffix
}

func TestLimitsAcceptMaximumAndRejectMaximumPlusOne(t *testing.T) {
	binaryDirectory := testserver.BuildBinaries(t)
	d := testserver.StartOnDisk(t)
	d.ActivateExample(wire.KindPlaybook, "playbooks/support/1.0.0/playbook.json")
	d.Stop()
	process, err := testserver.StartProcess(t.Context(), binaryDirectory, d.StorageConfig)
	require.NoError(t, err)
	require.NoError(t, unix.Prlimit(process.ID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: maxMemoryBytes, Max: maxMemoryBytes}, nil))
	d.URL = process.URL

	postAsAgent := func(path, body string) testserver.Response {
		return d.SendRequest("POST "+path, "Bearer "+d.Token, body)
	}
	requestDecision := func(fields string) testserver.Response {
		return postAsAgent("/v1/decisions", `{"action": "a", `+fields+`}`)
	}
	submitNumber := func(text string) testserver.Response { return requestDecision(`"parameters": {"n": ` + text + `}`) }
	proposeDocument := func(kind wire.DocumentKind, text string) testserver.Response {
		document := d.ParseJSON(text)
		statement := approvals.NewChangeStatement(approvals.TypeProposal, wire.Change{Kind: kind, Name: "a", Digest: document.Digest()})
		return d.SendRequest("POST /v1/statements", d.NewLoginHeader("asha"), testserver.EncodeJSON(t, wire.Submission{Envelope: d.SignStatement("asha", statement), Document: document}).String())
	}
	buildPolicy := func(signalCount, ruleCount int, test string) string {
		return fmt.Sprintf(`{"policyId":"a","policyVersion":"1.0.0","schemaVersion":"1.0.0","boundSignals":{"t":"target"},"signalsSchema":{"t":"string",%s},"approvalSignals":{%s},"rules":[%s]}`,
			joinGenerated(signalCount, func(i int) string { return fmt.Sprintf(`"s%d":"boolean"`, i) }),
			joinGenerated(signalCount, func(i int) string { return fmt.Sprintf(`"s%d":{"resourceId":"target"}`, i) }),
			joinGenerated(ruleCount, func(i int) string {
				return fmt.Sprintf(`{"id":"r%d","condition":{"fact":"t",%s},"outcome":{"action":"reject","reason":"No."}}`, i, test)
			}))
	}
	proposePlaybook := func(ruleCount int, condition string) testserver.Response {
		return proposeDocument(wire.KindPlaybook, `{"name": "a", "version": "1.0.0", "fallback": "a", "rules": [`+joinGenerated(ruleCount, func(i int) string { return fmt.Sprintf(`{"id": "r%d", "condition": %s}`, i, condition) })+`]}`)
	}
	const existsOperator = `"operator":"exists"`
	const turn = `{"playbook": "support", "session": "s", "messages": [{"role": "user", "content": "a"}], "facts": `
	const noPolicyStatus = "403 no_policy"
	submitPaddedRequest := func(size int) testserver.Response {
		return postAsAgent("/v1/decisions", padJSON(size, `{"action": "a", "parameters": {"p": [`, `]}}`))
	}
	for _, c := range []struct {
		name                                string
		limit                               int
		expectedAtLimit, expectedAboveLimit string
		send                                func(n int) testserver.Response
	}{
		{"request size", 1 << 20, noPolicyStatus, "413 too_large", submitPaddedRequest},
		{"nesting", 64, noPolicyStatus, "400 limit_exceeded", func(n int) testserver.Response {
			return submitNumber(strings.Repeat("[", n-2) + strings.Repeat("]", n-2))
		}},
		{"digits", 100, noPolicyStatus, "400 limit_exceeded", func(n int) testserver.Response { return submitNumber(strings.Repeat("7", n)) }},
		{"an exponent", 400, noPolicyStatus, "400 limit_exceeded", func(n int) testserver.Response { return submitNumber(fmt.Sprint("1e", n)) }},
		{"a negative exponent", 400, noPolicyStatus, "400 limit_exceeded", func(n int) testserver.Response { return submitNumber(fmt.Sprint("1e-", n)) }},
		{"a label", 256, noPolicyStatus, "400 invalid_field", func(n int) testserver.Response {
			return requestDecision(`"requestId": "` + strings.Repeat("x", n) + `"`)
		}},
		{"approvals", 16, noPolicyStatus, "400 limit_exceeded", func(n int) testserver.Response {
			return requestDecision(`"approvals": [` + joinGenerated(n, func(int) string { return `{"statement": "", "sshsig": ""}` }) + `]`)
		}},
		{"document size", 4 << 20, "200", "422 document_invalid", func(n int) testserver.Response {
			text := buildPolicy(1, 1, `"operator":"in","value":[`+joinGenerated(400_000, func(i int) string { return fmt.Sprintf(`"%d"`, i) })+`,"PAD"]`)
			return proposeDocument(wire.KindPolicy, strings.Replace(text, "PAD", strings.Repeat("x", n-len(text)+len("PAD")), 1))
		}},
		{"rules", 10_000, "200", "422 document_invalid", func(n int) testserver.Response {
			return proposeDocument(wire.KindPolicy, buildPolicy(1, n, existsOperator))
		}},
		{"approval signals", 8, "200", "422 document_invalid", func(n int) testserver.Response {
			return proposeDocument(wire.KindPolicy, buildPolicy(n, 1, existsOperator))
		}},
		{"a pattern", 1000, "200", "422 document_invalid", func(n int) testserver.Response {
			return proposeDocument(wire.KindPolicy, buildPolicy(1, 1, `"operator":"matches","value":"`+strings.Repeat("x", n)+`"`))
		}},
		{"a playbook's rules", 2000, "200", "422 document_invalid", func(n int) testserver.Response { return proposePlaybook(n, `{"always": true}`) }},
		{"a model's rules", 200, "200", "422 document_invalid", func(n int) testserver.Response { return proposePlaybook(n, `"it rains"`) }},
		{"turn facts size", 64 << 10, "200", "400 limit_exceeded", func(n int) testserver.Response {
			return postAsAgent("/v1/turns", turn+`{"a":"`+strings.Repeat("x", n-len(`{"a":""}`))+`"}}`)
		}},
		{"a conversation", 1 << 20, "200", "413 too_large", func(n int) testserver.Response {
			return postAsAgent("/v1/turns", strings.Replace(turn+"{}}", `"a"`, `"`+strings.Repeat("x", n-len(turn)-2)+`"`, 1))
		}},
		{"a sample", 500, "200", "400 limit_exceeded", func(n int) testserver.Response {
			return d.SendGet("/v1/evidence/" + joinGenerated(n, func(int) string { return "1" }))
		}},
	} {
		assert.Equal(t, c.expectedAtLimit, c.send(c.limit).FormatStatus(), "%s, at %d", c.name, c.limit)
		assert.Equal(t, c.expectedAboveLimit, c.send(c.limit+1).FormatStatus(), "%s, above %d", c.name, c.limit)
	}

	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			assert.Contains(t, []string{noPolicyStatus, "429 rate_limited"}, submitPaddedRequest(1<<20).FormatStatus())
		})
		callers.Go(func() {
			assert.Contains(t, []string{"200", "429 rate_limited"}, postAsAgent("/v1/turns", strings.Replace(turn+"{}}", `"user", "content": "a"`, `"tool", "name": "shop__find_order", "content": "`+padJSON(1<<19, "[", "]")+`"`, 1)).FormatStatus())
		})
	}
	callers.Wait()
	require.NoError(t, process.Stop(syscall.SIGTERM))
}
