package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/testutil/softkey"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const (
	pendingRequestCount = 10_000
	pendingAgentCount   = 10
)

// consoleClient is an HTTP client with a console session. It does not render pages.
type consoleClient struct {
	http       http.Client
	consoleURL string
}

// fetch sends a POST of form to path, or a GET if form is nil, and returns the response body.
func (c *consoleClient) fetch(ctx context.Context, path string, form url.Values) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.consoleURL+path, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	if form != nil {
		request.Method = http.MethodPost
		request.Header = http.Header{"Origin": {c.consoleURL}, "Content-Type": {"application/x-www-form-urlencoded"}}
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK || response.Request.URL.Path != request.URL.Path {
		return nil, fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return body, err
}

func (d *daemon) signIn(ctx context.Context) (*consoleClient, error) {
	browser := &consoleClient{consoleURL: strings.Replace(d.url, "127.0.0.1", "localhost", 1)}
	browser.http.Jar, _ = cookiejar.New(nil)
	key := softkey.New(browser.consoleURL)
	if err := activateDocument(ctx, d, wire.KindPerson, "reader", wire.Person{Name: "reader", Roles: wire.BuiltInRoles, Keys: []string{key.PublicKey.String()}}); err != nil {
		return nil, err
	}
	text, err := browser.fetch(ctx, "/login/start", url.Values{})
	if err != nil {
		return nil, err
	}
	login, _ := jsonvalue.Parse(text)
	_, err = browser.fetch(ctx, "/login", softkey.EncodeForm(key.SignStatement(login.Get("statement").Text())))
	return browser, err
}

// createPendingRequests submits pendingRequestCount requests that need approval, and returns one of them.
func (d *daemon) createPendingRequests(ctx context.Context) (*wire.PendingRequest, error) {
	for i := range pendingAgentCount {
		name := fmt.Sprint("pending-", i)
		token := client.NewToken()
		if err := activateDocument(ctx, d, wire.KindAgent, name, wire.Agent{Name: name, Actions: []string{action}, RequestsPerSecond: 100_000, Tokens: []wire.Token{{Hash: wire.HashToken(token)}}}); err != nil {
			return nil, err
		}
		agent, err := client.NewAgent(client.Config{URL: d.url, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}, token)
		if err != nil {
			return nil, err
		}
		var sentCount atomic.Int64
		_ = runConcurrently(32, func() error {
			for sentCount.Add(1) <= pendingRequestCount/pendingAgentCount {
				_, _ = agent.Submit(ctx, newClaim(defaultMemoBytes)) // The check of the inbox size below detects failed submissions.
			}
			return nil
		})
	}
	inbox, err := d.maker.ListPendingRequests(ctx, wire.InboxFilter{})
	if err != nil || len(inbox) < pendingRequestCount {
		return nil, errors.Join(fmt.Errorf("the inbox has %d pending requests, expected %d", len(inbox), pendingRequestCount), err)
	}
	return inbox[len(inbox)/2], nil
}

// proposePolicies proposes a change to the expense policy, and a random policy of analysisRuleCount rules.
func (b *benchmark) proposePolicies(ctx context.Context, d *daemon) (ids [2]wire.ID, err error) {
	paths, err := b.writePolicyVersions(len(policyShapes)-1, 1)
	if err != nil {
		return ids, err
	}
	largePolicy, err := os.ReadFile(paths[0])
	smallPolicy := strings.NewReplacer("25000", "2500", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`).Replace(string(readExpensePolicy()))
	for i, text := range [][]byte{[]byte(smallPolicy), largePolicy} {
		var draft admin.Draft
		if policy, _ := jsonvalue.Parse(text); err == nil {
			draft, err = d.maker.CreateDraft(ctx, wire.KindPolicy, policy.Get("policyId").Text(), policy)
		}
		if err == nil {
			ids[i], err = d.maker.ProposeDraft(ctx, draft, "")
		}
	}
	return ids, err
}

// benchmarkConsolePages times the first request for each page, and 20 more requests after the page's background work
// completes.
func (b *benchmark) benchmarkConsolePages(ctx context.Context, d *daemon) error {
	browser, err := d.signIn(ctx)
	if err != nil {
		return err
	}
	request, err := d.createPendingRequests(ctx)
	if err != nil {
		return err
	}
	proposals, err := b.proposePolicies(ctx, d)
	if err != nil {
		return err
	}
	fmt.Printf("  The console, with %d pending requests:\n", pendingRequestCount)
	resourceID := request.Requirements[0].ResourceID
	for _, page := range [][2]string{
		{"inbox", "/inbox"}, {"inbox, by amount", "/inbox?min=24990"}, {"inbox, by resource", "/inbox?resource=" + resourceID}, {"a request", "/requests/" + request.ID.String()},
		{"proposals", "/proposals"}, {"a proposal", "/proposals/" + proposals[0].String()}, {"a proposal of 1,000 rules", "/proposals/" + proposals[1].String()},
		{"people", "/documents/person"}, {"a policy", "/documents/policy/expense-reimbursement"},
		{"audit log", "/trail"}, {"audit log, by resource", "/trail?resource=" + resourceID}, {"audit log, by a pattern", "/trail?resource=none*"},
		{"audit log, governance", "/trail?show=governance"}, {"an entry", "/trail/500"},
	} {
		var durations []time.Duration
		var completionDuration time.Duration
		for firstRequestTime := time.Now(); len(durations) <= 20; {
			startTime := time.Now()
			html, err := browser.fetch(ctx, page[1], nil)
			if err != nil {
				return err
			}
			if elapsed := time.Since(startTime); len(durations) == 0 || !bytes.Contains(html, []byte(`class="empty" aria-busy="true">`)) {
				durations = append(durations, elapsed)
			} else {
				time.Sleep(700 * time.Millisecond) // the page's polling interval during background work
				completionDuration = time.Since(firstRequestTime)
			}
		}
		printResult("%-26s first %3d ms, median %3d ms, maximum %3d ms; complete after %.1f s",
			page[0], durations[0].Milliseconds(), computeMedian(durations).Milliseconds(), slices.Max(durations).Milliseconds(), completionDuration.Seconds())
	}
	startTime := time.Now()
	_, err = browser.fetch(ctx, "/proposals/"+proposals[0].String()+"/history", nil)
	fmt.Printf("  %6.2f s  backtest of a proposal\n", time.Since(startTime).Seconds())
	return err
}
