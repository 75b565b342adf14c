package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/audit"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/policies"
	"github.com/parmana/parmana/wire"
)

const (
	agentName   = "expense-agent"
	tokenFile   = "agent.token"
	requestFile = "request.json"
)

type scenario struct {
	out       terminal.Printer
	directory string
	config    client.Config
	token     string

	financeLead, controller *admin.Person
	agent                   *client.Agent
	proposal                *wire.Proposal
	pendingID               wire.ID
	userPasskeys            []string
}

func (s *scenario) runSteps(ctx context.Context, deployment jsonvalue.Digest, keys []ssh.Signer) (err error) {
	if s.financeLead, err = admin.Login(ctx, s.config, deployment, keys[0]); err != nil {
		return err
	}
	if s.controller, err = admin.Login(ctx, s.config, deployment, keys[1]); err != nil {
		return err
	}
	if s.agent, err = client.NewAgent(s.config, s.token); err != nil {
		return err
	}
	newSubmitStep := func(id string, amount int, expectedCode jsonvalue.Code) func(context.Context) error {
		return func(ctx context.Context) error { return s.submitRequest(ctx, newClaim(id, amount), expectedCode) }
	}
	for i, demoStep := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"The finance lead proposes an agent, and the controller approves it.", s.enrollAgent},
		{"The finance lead proposes a policy: claims up to ₹25,000, with a receipt, once signed.", s.proposePolicy},
		{"The agent files a claim of ₹4,800 before the policy is approved.", newSubmitStep("C-1042", 4800, wire.CodeNoPolicy)},
		{"The finance lead tries to approve their own proposal.", s.attemptSelfApproval},
		{"The controller approves the policy, with a step-up signature.", s.approveProposal},
		{"The agent files the claim again.", newSubmitStep("C-1042", 4800, wire.CodeApprovalRequired)},
		{"The finance lead finds it in the inbox, and signs.", s.signPendingRequest},
		{"The agent repeats its request.", newSubmitStep("C-1042", 4800, wire.CodeApproved)},
		{"The agent replays it, to be paid twice.", newSubmitStep("C-1042", 4800, wire.CodeApprovalUsed)},
		{"The lead signs a claim of ₹900 in advance, and the agent changes it to ₹9,000.", s.submitTamperedRequest},
		{"The agent files a claim of ₹30,000. It is denied without a request for approval.", newSubmitStep("C-1044", 30000, wire.CodeRuleRejected)},
		{"An auditor exports the ledger and, trusting only the deployment ID, replays every decision.", s.verifyExport},
	} {
		s.out.Linef("\n%2s. %s", i+1, demoStep.title)
		if err := demoStep.run(ctx); err != nil {
			return fmt.Errorf("the demo failed at step %d: %w", i+1, err)
		}
	}
	request, err := terminal.IndentJSON(newClaim("C-1045", 1250))
	return errors.Join(err,
		files.Create(filepath.Join(s.directory, tokenFile), []byte(s.token+"\n"), 0o600),
		files.Create(filepath.Join(s.directory, requestFile), []byte(request), 0o644))
}

func newClaim(id string, amount int) *wire.Request {
	return &wire.Request{
		Action: "expense:reimburse", Target: "claims/" + id,
		Parameters: jsonvalue.Object(
			jsonvalue.NewMember("claimId", jsonvalue.String(id)), jsonvalue.NewMember("amount", jsonvalue.NewInteger(amount).Value()),
			jsonvalue.NewMember("currency", jsonvalue.String("INR")), jsonvalue.NewMember("employeeId", jsonvalue.String("E-17"))),
		Signals: jsonvalue.Object(jsonvalue.NewMember("receiptAttached", jsonvalue.Bool(true))),
	}
}

func (s *scenario) submitRequest(ctx context.Context, request *wire.Request, expectedCode jsonvalue.Code) error {
	response, err := s.agent.Submit(ctx, request)
	if notApproved, isDecided := errors.AsType[*client.NotApprovedError](err); isDecided {
		response = notApproved.Answer
	} else if err != nil {
		return err
	}
	s.out.Linef("    %s %s (%s), entry %s: %s", response.HTTPStatus(), response.Outcome, response.Code, response.Entry, response.Reason)
	if response.Code != expectedCode {
		return fmt.Errorf("the response code is %s, expected %s", response.Code, expectedCode)
	}
	if response.Pending != nil {
		s.pendingID = response.Pending.ID
	}
	return nil
}

func (s *scenario) proposeDraft(ctx context.Context, draft admin.Draft) error {
	id, err := s.financeLead.ProposeDraft(ctx, draft, "To pay expense claims.")
	if err != nil {
		return err
	}
	s.out.Linef("    proposal %s, signed by %s", id, s.financeLead.Name)
	s.proposal, err = s.controller.GetProposal(ctx, id)
	return err
}

func (s *scenario) approveProposal(ctx context.Context) error {
	receipt, err := s.controller.StepUpProposal(ctx, s.proposal)
	if err == nil {
		s.out.Linef("    the %s %s is active from entry %s, signed by %s", s.proposal.Kind, s.proposal.Name, receipt.EntryIndex, s.controller.Name)
	}
	return err
}

func (s *scenario) enrollAgent(ctx context.Context) error {
	document, err := jsonvalue.Encode(wire.Agent{Name: agentName, Actions: []string{"expense:*"}, Tokens: []wire.Token{{Hash: wire.HashToken(s.token)}}})
	if err != nil {
		return err
	}
	if err := s.proposeDraft(ctx, admin.Draft{Kind: wire.KindAgent, Name: agentName, Document: document}); err != nil {
		return err
	}
	return s.approveProposal(ctx)
}

func (s *scenario) proposePolicy(ctx context.Context) error {
	text, err := policies.Files.ReadFile("expense-reimbursement/1.0.0/policy.json")
	if err != nil {
		return err
	}
	document, err := jsonvalue.Parse(text)
	if err != nil {
		return err
	}
	return s.proposeDraft(ctx, admin.Draft{Kind: wire.KindPolicy, Name: document.Get("policyId").Text(), Document: document})
}

func (s *scenario) attemptSelfApproval(ctx context.Context) error {
	_, err := s.financeLead.StepUpProposal(ctx, s.proposal)
	problem, notApproved := errors.AsType[*wire.Problem](err)
	if !notApproved || problem.Code != wire.CodeSelfCheck {
		return errors.Join(errors.New("expected the maker's own approval to be rejected with self_check"), err)
	}
	s.out.Linef("    %s rejected (%s): %s", problem.StatusCode, problem.Code, problem.Detail)
	return nil
}

func (s *scenario) signPendingRequest(ctx context.Context) error {
	inbox, err := s.financeLead.ListPendingRequests(ctx, wire.InboxFilter{})
	if err != nil || len(inbox) != 1 || inbox[0].ID != s.pendingID {
		return errors.Join(errors.New("expected the inbox to contain only the pending claim"), err)
	}
	subject, err := admin.ExtractSubject(&inbox[0].ApprovalView, "")
	if err != nil {
		return err
	}
	receipt, err := s.financeLead.ApproveRequest(ctx, inbox[0], subject)
	if err == nil {
		s.out.Linef("    %s %s for %s is %s, entry %s", terminal.FormatAmount(subject.Value), subject.Currency, subject.ResourceID, receipt.Status, receipt.EntryIndex)
	}
	return err
}

func (s *scenario) submitTamperedRequest(ctx context.Context) error {
	view, err := s.financeLead.PreviewRequest(ctx, agentName, newClaim("C-1043", 900))
	if err != nil {
		return err
	}
	subject, err := admin.ExtractSubject(view, "")
	if err != nil {
		return err
	}
	approval, err := s.financeLead.PresignApproval(ctx, view, subject, admin.PresignOptions{})
	if err != nil {
		return err
	}
	tamperedRequest := newClaim("C-1043", 9000)
	tamperedRequest.Approvals = []wire.Envelope{approval}
	return s.submitRequest(ctx, tamperedRequest, wire.CodeApprovalMismatch)
}

func (s *scenario) verifyExport(ctx context.Context) error {
	path := filepath.Join(s.directory, "ledger.jsonl")
	err := files.Write(path, func(output io.Writer) error {
		_, err := s.controller.ExportLedger(ctx, output, nil)
		return err
	})
	if err != nil {
		return err
	}
	export, err := audit.OpenExport(path)
	if err != nil {
		return err
	}
	defer export.Close()
	report, err := audit.VerifyLog(ctx, export, audit.Options{Deployment: s.controller.DeploymentID})
	if err == nil {
		s.out.Linef("    verified %s entries: %s changes by two people each, %s permit, %s denials", report.EntryCount, report.ChangeCount, report.ApprovedCount, report.RejectedCount)
	}
	return err
}
