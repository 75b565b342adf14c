package demo

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

// userName is the person name under which the demo enrolls the user's passkeys.
const userName = "you"

// serveInteractively submits requests that remain pending, and enrolls each passkey read from in, until ctx is canceled.
func (s *scenario) serveInteractively(ctx context.Context, in io.Reader) error {
	var agents sync.WaitGroup
	defer agents.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var consoleURL string
	// The last two requests have the same claimId, so the inbox flags them as duplicates.
	for _, request := range []*wire.Request{newClaim("C-1051", 2450), newClaim("C-1052", 18900), newClaim("C-1053", 640), newClaim("C-1054", 4800), newClaim("C-1054", 4850)} {
		_, err := s.agent.Submit(ctx, request)
		notApprovedErr, isDecided := errors.AsType[*client.NotApprovedError](err)
		if !isDecided || notApprovedErr.Answer.Pending == nil {
			return errors.Join(errors.New("expected a pending response to the claim"), err)
		}
		consoleURL, _, _ = strings.Cut(notApprovedErr.Answer.Pending.URL, "/requests/")
		agents.Go(func() { s.awaitDecision(ctx, request) })
	}
	s.printInstructions(consoleURL)
	lines := make(chan string)
	go func() {
		for scanner := bufio.NewScanner(in); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	for {
		select {
		case <-ctx.Done():
			s.out.Linef("\nStopped. To resume: parmanad serve --data %s --listen %s", filepath.Join(s.directory, "data"), strings.TrimPrefix(s.config.URL, "http://"))
			return nil
		case line := <-lines:
			if strings.TrimSpace(line) == "" {
				continue
			}
			if err := s.enrollUser(ctx, line, consoleURL); err != nil {
				s.out.Linef("Enrollment failed: %s", err)
			}
		}
	}
}

func (s *scenario) printInstructions(consoleURL string) {
	s.out.Linef("\nThe daemon is still serving, and five claims are pending approval. To experiment from another terminal:")
	s.out.Linef("  export PARMANA_URL=%s PARMANA_DEPLOYMENT=%s", s.config.URL, s.financeLead.DeploymentID)
	s.out.Linef("  export PARMANA_TOKEN=%s", s.token)
	s.out.Linef("  export PARMANA_KEY=%s   # or %s", filepath.Join(s.directory, s.financeLead.Name), filepath.Join(s.directory, s.controller.Name))
	s.out.Linef("  parmanactl inbox\n  parmanactl submit %s --wait", filepath.Join(s.directory, requestFile))
	s.out.Linef("\nTo approve one yourself, with a passkey:")
	s.out.Linef("  1. Open %s/enrol and create a passkey, under the name \"%s\".", consoleURL, userName)
	s.out.Linef("  2. Copy its public key, paste it here, and press Enter. Ctrl-C stops the daemon.")
}

// enrollUser enrolls the passkey in line. It signs as both the maker and the checker, whose keys the demo
// generated.
func (s *scenario) enrollUser(ctx context.Context, line, consoleURL string) error {
	key, err := approvals.ParsePasskey(line)
	if err != nil {
		return err
	}
	s.userPasskeys = append(s.userPasskeys, key.String())
	document, err := jsonvalue.Encode(wire.Person{Name: userName, Roles: wire.BuiltInRoles, Keys: slices.Compact(slices.Sorted(slices.Values(s.userPasskeys)))})
	if err != nil {
		return err
	}
	draft, err := s.financeLead.CreateDraft(ctx, wire.KindPerson, userName, document)
	if err != nil {
		return err
	}
	s.out.Linef("\nThe finance lead proposes you, and the controller checks your fingerprint, %s.", approvals.ShortenFingerprint(key.Fingerprint))
	if err := s.proposeDraft(ctx, draft); err != nil {
		return err
	}
	if err := s.approveProposal(ctx); err != nil {
		return err
	}
	s.out.Linef("  3. Sign in at %s and approve a claim. The agent is waiting, and prints the decision here.", consoleURL)
	return nil
}

func (s *scenario) awaitDecision(ctx context.Context, request *wire.Request) {
	claimID := request.Parameters.Get("claimId").Text()
	amount := terminal.FormatAmount(request.Parameters.Get("amount"))
	response, err := s.agent.Await(ctx, request, func(*wire.DecisionResponse) {})
	if notApprovedErr, isDecided := errors.AsType[*client.NotApprovedError](err); isDecided && ctx.Err() == nil {
		s.out.Linef("The agent does not pay %s. %s", claimID, notApprovedErr.Answer.Reason)
	} else if err == nil {
		s.out.Linef("The agent has a permit for %s, at entry %s, and pays ₹%s.", claimID, response.Entry, amount)
	}
}
