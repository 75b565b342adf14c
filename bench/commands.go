package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// The sizes of the base deployment. The large deployment multiplies each size by ten.
const (
	baseDocumentCount = 30
	basePendingCount  = 100
	baseDecisionCount = 5000
	baseRuleCount     = 30
)

// commandLines run in order in the deployment's directory. A line that starts with / is a console path.
// The placeholders @proposal and @request are replaced by the last such ID that a command printed.
var commandLines = []string{
	"keygen --no-passphrase new", "status",
	"policy init fresh --action fresh:act", "policy validate policies", "policy explain policies/sized/1.1.0", "policy test policies/fresh",
	"policy eval policies/sized/1.1.0 sized.json", "policy diff policies/sized/1.0.0 policies/sized/1.1.0", "policy history policies/sized/1.1.0",
	"policy list", "policy show sized", "policy propose policies/sized/1.1.0", "proposal list", "proposal list --all", "proposal show @proposal",
	"proposal approve @proposal --key checker", "policy retire sized", "proposal withdraw @proposal",
	"guard validate guard.json", "guard history guard.json", "guard list", "guard propose guard.json", "proposal reject @proposal --key checker",
	"tool list", "tool propose tools.json", "playbook validate playbook.json", "playbook propose playbook.json",
	"person list", "person add new --public-key new.pub --role approver", "person edit person-1 --add-role cfo",
	"agent list", "agent add new --action a", "agent rotate agent-1", "webhook add chat --format slack --to-from PARMANA_SECRET_CHAT --event proposed", "source list",
	"submit claim.json", "inbox", "inbox @request", "decline @request", "approve --all",
	"approve --request other.json --agent " + agentName, "freeze --agent agent-1", "freeze list",
	"audit checkpoint", "audit log", "audit log --format csv", "audit log --type governance", "audit show 10", "audit evidence sample 10 200",
	"audit verify sample", "audit report report.html", "audit export ledger.jsonl", "audit verify ledger.jsonl", "audit log --export ledger.jsonl --resource none",
	"/inbox", "/proposals", "/documents/policy", "/documents/person", "/documents/guard", "/documents/policy/sized", "/trail", "/trail/10",
	"parmanad check --data .", "parmanad rotate-key --data .", "parmanad restore ledger.jsonl --data restored --log-key log.key",
}

func (b *benchmark) benchmarkCommands(ctx context.Context) error {
	fmt.Printf("\nEach command and page once: with %d documents of each kind, %d rules, %d pending requests and %d decisions, and at ten times that size\n",
		baseDocumentCount, baseRuleCount, basePendingCount, baseDecisionCount)
	var durations [2][]time.Duration
	for i, scale := range []int{1, 10} {
		d, err := b.startDaemon(ctx)
		if err != nil {
			return err
		}
		if err = b.populateDeployment(ctx, d, scale); err == nil {
			durations[i], err = d.timeCommands(ctx)
		}
		d.destroy()
		if err != nil {
			return err
		}
	}
	maxSlowdown := 0.0
	for i, line := range commandLines {
		slowdown := durations[1][i].Seconds() / durations[0][i].Seconds()
		maxSlowdown = max(maxSlowdown, slowdown)
		fmt.Printf("  %6d ms %6d ms %5.1fx  %s\n", durations[0][i].Milliseconds(), durations[1][i].Milliseconds(), slowdown, line)
	}
	printResult("largest slowdown at ten times the size: %.1fx", maxSlowdown)
	return nil
}

func buildSizedPolicy(name, version string, ruleCount, limit int) string {
	var extraRules strings.Builder
	for i := range ruleCount {
		fmt.Fprintf(&extraRules, `{"id": "r%d", "condition": {"fact": "claimAmount", "operator": "eq", "value": %d.5}, "outcome": {"action": "reject", "reason": "Rejected."}},`, i, i)
	}
	return strings.NewReplacer(`"expense-reimbursement"`, strconv.Quote(name), `"policyVersion": "1.0.0"`, `"policyVersion": "`+version+`"`,
		action, name+":act", "25000", strconv.Itoa(limit), `"rules": [`, `"rules": [`+extraRules.String()).Replace(string(readExpensePolicy()))
}

func (b *benchmark) populateDeployment(ctx context.Context, d *daemon, scale int) error {
	tools := wire.Catalog{Server: "many", Tools: map[string]wire.Tool{}}
	buildGuard := func(code string) string {
		return fmt.Sprintf(`{"code": %q, "reason": "Rejected.", "effect": "deny", "conditions": [{"fact": "target", "operator": "eq", "value": %q}]}`, code, code)
	}
	for i := range baseDocumentCount * scale {
		key, _, err := approvals.GenerateKey(nil)
		if err != nil {
			return err
		}
		formatName := func(kind string) string { return fmt.Sprint(kind, "-", i) }
		tools.Tools[formatName("tool")] = wire.Tool{Effect: wire.Write}
		err = errors.Join(
			activateDocumentText(ctx, d, wire.KindPolicy, formatName("policy"), buildSizedPolicy(formatName("policy"), "1.0.0", 0, 25000)), activateDocumentText(ctx, d, wire.KindGuard, formatName("guard"), buildGuard(formatName("guard"))),
			activateDocument(ctx, d, wire.KindPerson, formatName("person"), wire.Person{Name: formatName("person"), Roles: []wire.Role{wire.Approver}, Keys: []string{approvals.FormatPublicKey(key.PublicKey())}}),
			activateDocument(ctx, d, wire.KindAgent, formatName("agent"), wire.Agent{Name: formatName("agent"), Actions: []string{"*"}, Tokens: []wire.Token{{Hash: wire.HashToken(client.NewToken())}}}))
		if err != nil {
			return err
		}
	}
	catalog, err := jsonvalue.Encode(tools)
	for name, text := range map[string]string{
		"policies/sized/1.0.0/policy.json": buildSizedPolicy("sized", "1.0.0", baseRuleCount*scale, 25000), "policies/sized/1.1.0/policy.json": buildSizedPolicy("sized", "1.1.0", baseRuleCount*scale, 30000),
		"guard.json": buildGuard("new"), "tools.json": catalog.String(), "playbook.json": generatePlaybook(baseRuleCount * scale),
		"sized.json": strings.Replace(string(newClaim(1000*scale).AppendJSON(nil)), action, "sized:act", 1),
		"claim.json": string(newClaim(1000 * scale).AppendJSON(nil)), "other.json": string(newClaim(1000 * scale).AppendJSON(nil)),
	} {
		path := filepath.Join(d.directory, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	err = errors.Join(err, activateDocumentText(ctx, d, wire.KindPolicy, "sized", buildSizedPolicy("sized", "1.0.0", baseRuleCount*scale, 25000)))
	target, targetErr := d.newLoadTarget(ctx, defaultMemoBytes)
	if err = errors.Join(err, targetErr); err != nil {
		return err
	}
	var remainingCount atomic.Int64
	remainingCount.Store(int64(baseDecisionCount * scale))
	err = runConcurrently(32, func() error {
		for remainingCount.Add(-1) >= 0 {
			body, err := target.newBody()
			request, parseErr := wire.ParseRequest(body)
			if err = errors.Join(err, parseErr); err == nil {
				_, err = d.agent.Submit(ctx, request)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	for range basePendingCount*scale - 1 {
		_, _ = d.agent.Submit(ctx, newClaim(defaultMemoBytes)) // Submit returns an error, because the request is pending.
	}
	return err
}

var approveCommandPattern = regexp.MustCompile(`parmanactl (proposal )?approve (\S{36})`)

func (d *daemon) timeCommands(ctx context.Context) (durations []time.Duration, err error) {
	browser, err := d.signIn(ctx)
	if err != nil {
		return nil, err
	}
	ids := map[string]string{}
	for _, line := range commandLines {
		args := strings.Fields(strings.NewReplacer("@proposal", ids["proposal "], "@request", ids[""]).Replace(line))
		command := d.newCLICommand(ctx, append(args, "--yes", "--token", d.token)...)
		if args[0] == "parmanad" {
			d.stop()
			command = d.newCommand(ctx, args[0], args[1:]...)
		}
		var output []byte
		startTime := time.Now()
		command.Dir = d.directory
		if strings.HasPrefix(line, "/") {
			_, err = browser.fetch(ctx, line, nil)
		} else if output, err = command.CombinedOutput(); command.ProcessState.ExitCode() == 3 {
			err = nil // Exit status 3 means that the request is pending.
		}
		durations = append(durations, time.Since(startTime))
		if err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", line, err, output)
		}
		if id := approveCommandPattern.FindStringSubmatch(string(output)); id != nil {
			ids[id[1]] = id[2]
		}
	}
	return durations, nil
}
