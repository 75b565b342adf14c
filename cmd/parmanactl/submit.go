package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/wire"
)

func (a *app) newSubmitCommand() *cobra.Command {
	var shouldWait bool
	var timeout wire.Duration
	c := &cobra.Command{
		Use:   "submit FILE",
		Short: "Send a request as an agent",
		Long: `Send a request as an agent. FILE may be - for standard input.

The exit status is 0 only for a permit. It is 3 while signatures are pending: send
the same request again, or use --wait.`,
		Example: "  PARMANA_TOKEN=pmn_… parmanactl submit claim.json --wait && ./pay claim.json",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			agent, err := client.NewAgent(a.config, a.token)
			if err != nil {
				return fmt.Errorf("%w; see --url and --token, or PARMANA_URL and PARMANA_TOKEN", err)
			}
			request, err := readRequest(args[0])
			if err != nil {
				return err
			}
			var response *wire.DecisionResponse
			if shouldWait || timeout > 0 {
				response, err = a.awaitDecision(c.Context(), agent, request, time.Duration(timeout))
			} else {
				response, err = agent.Submit(c.Context(), request)
			}
			if notApprovedErr, isDecided := errors.AsType[*client.NotApprovedError](err); isDecided {
				response = notApprovedErr.Answer
			} else if err != nil {
				return err
			}
			if err := printResult(a, response, func() { a.showDecision(response) }); err != nil {
				return err
			}
			return convertOutcomeToExit(response.Outcome)
		},
	}
	c.Flags().BoolVar(&shouldWait, "wait", false, "wait until the request is signed or declined")
	addDurationFlag(c, &timeout, "timeout", "like --wait, with a maximum `duration`, such as 10m")
	return c
}

// awaitDecision submits request and waits for its final decision. If ctx is canceled or a positive timeout expires, it returns
// the last pending response.
func (a *app) awaitDecision(ctx context.Context, agent *client.Agent, request *wire.Request, timeout time.Duration) (*wire.DecisionResponse, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var pending *wire.DecisionResponse
	response, err := agent.Await(ctx, request, func(latestResponse *wire.DecisionResponse) {
		pending = latestResponse
		a.stderr.Linef("Waiting. An approver signs with: parmanactl approve %s", latestResponse.Pending.ID)
	})
	if _, isDecided := errors.AsType[*client.NotApprovedError](err); err != nil && !isDecided && ctx.Err() != nil && pending != nil {
		return pending, nil
	}
	return response, err
}

func convertOutcomeToExit(outcome wire.Outcome) error {
	switch outcome {
	case wire.Approve, wire.Allow:
		return nil
	case wire.Pending:
		return cli.Exit(cli.ExitPending)
	case wire.Reject:
	}
	return cli.Exit(cli.ExitRejected) // An unknown outcome also fails closed.
}

func (a *app) showDecision(response *wire.DecisionResponse) {
	a.textOutput.Linef("%s (%s): %s", response.Outcome, response.Code, response.Reason)
	rows := [][]string{{"entry", strconv.FormatInt(response.Entry, 10)}}
	if response.Policy.ID != "" {
		rows = append(rows, []string{"policy", response.Policy.ID + " " + response.Policy.Version})
	}
	if response.Rule != "" {
		rows = append(rows, []string{"rule", response.Rule})
	}
	if response.Token != "" {
		rows = append(rows, []string{"token", response.Token})
	}
	if response.Pending != nil {
		rows = append(rows, []string{"to sign", "parmanactl approve " + response.Pending.ID.String()})
	}
	a.textOutput.PrintTable("  ", rows)
}
