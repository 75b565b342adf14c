package console

import (
	"slices"
	"time"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/wire"
)

type proposalsPage struct{ Open, Closed []wire.Proposal }

// maxClosedProposals limits the list of closed proposals. A document's page lists all proposals for that document.
const maxClosedProposals = 50

func (rc *requestContext) showProposals() error {
	proposals, err := rc.service.Governance.ListAllProposals(rc.r.Context(), rc.caller)
	if err != nil {
		return err
	}
	var body proposalsPage
	for _, proposal := range slices.Backward(proposals) {
		if proposal.Status == wire.ProposalOpen {
			body.Open = append(body.Open, proposal)
		} else if len(body.Closed) < maxClosedProposals {
			body.Closed = append(body.Closed, proposal)
		}
	}
	return rc.showPage("proposals", page{Title: "Proposals", Section: "proposals", AutoRefresh: true, Body: body})
}

func (rc *requestContext) getProposal(idText string) (*wire.Proposal, error) {
	id, err := parseID(idText)
	if err != nil {
		return nil, err
	}
	return rc.service.Governance.GetProposal(rc.r.Context(), rc.caller, id)
}

type proposalPage struct {
	*wire.Proposal
	// Analysis is nil until the analysis completes. While it is nil, the page has no approve button.
	Analysis *changeAnalysis
	// PermitRows contains the rows that describe the permit of a void.
	PermitRows [][]string
	// KeyWarning is set if a recovery key made the proposal.
	KeyWarning string
}

func (rc *requestContext) showProposal() error {
	proposal, err := rc.getProposal(rc.r.PathValue("id"))
	if err != nil {
		return err
	}
	analysis, err := rc.waitForAnalysis(proposal.Change, admin.NewDraftFromProposal(proposal), pageAnalysisTimeout)
	if err != nil {
		return err
	}
	permitRows, err := rc.formatVoidedPermit(proposal.Change)
	if err != nil {
		return err
	}
	body := proposalPage{Proposal: proposal, Analysis: analysis, PermitRows: permitRows, KeyWarning: render.FormatRevokedKeyWarning(proposal)}
	return rc.showPage("proposal", page{Title: proposal.FormatTitle(), Section: "proposals", AutoRefresh: analysis == nil, Body: body})
}

// backtestTimeout limits a backtest so that the response precedes a typical proxy timeout.
const backtestTimeout = 40 * time.Second

// showBacktest renders the backtest of a proposal. The proposal page fetches it asynchronously.
func (rc *requestContext) showBacktest() error {
	proposal, err := rc.getProposal(rc.r.PathValue("id"))
	if err != nil {
		return err
	}
	query := wire.NewBacktestQuery(proposal.Kind, proposal.Name, proposal.Document)
	rc.reservation.EndWork()
	query.Since = rc.service.Now().Add(-render.DefaultBacktestPeriod)
	backtest := new(wire.BacktestResult)
	startTime := time.Now()
	for {
		resultPage, err := rc.service.Backtests.RunBacktest(rc.r.Context(), rc.caller, &query)
		if err != nil {
			return err
		}
		backtest.MergePage(resultPage)
		if backtest.Next == 0 || time.Since(startTime) >= backtestTimeout {
			break
		}
		query.StartEntryIndex = backtest.Next
	}
	return rc.showPage("backtest", page{Title: "Backtest", Section: "proposals", Body: backtest})
}
