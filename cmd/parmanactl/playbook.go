package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/engine/playbook"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/outbound/llm"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func (a *app) newPlaybookCommand() *cobra.Command {
	return a.newKindCommand(wire.KindPlaybook, &cobra.Command{
		Use:   "validate PATH...",
		Short: "Validate playbooks and describe each rule offline",
		Args:  cli.RequireArgs(1, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			return processPlaybooks(a, args, func(_ string, loadedPlaybook *playbook.Playbook) (map[string]string, error) {
				a.textOutput.Linef("%s %s is valid. A turn starts at %s effort.", loadedPlaybook.Ref.ID, loadedPlaybook.Ref.Version, loadedPlaybook.BaselineEffort)
				descriptions := map[string]string{}
				for _, rule := range loadedPlaybook.Spec.Rules {
					descriptions[rule.ID] = render.FormatPlaybookRule(&rule)
					a.textOutput.Linef("  %s: %s", rule.ID, descriptions[rule.ID])
				}
				return descriptions, nil
			})
		},
	}, a.newPlaybookTestCommand())
}

// processPlaybooks calls processPlaybook for each playbook under args, continues after a failure, and with --json
// prints the results by path.
func processPlaybooks[T any](a *app, args []string, processPlaybook func(path string, loadedPlaybook *playbook.Playbook) (T, error)) error {
	paths, failure := findDocumentFiles(wire.KindPlaybook, args...)
	results := map[string]T{}
	for _, path := range paths {
		document, err := a.loadValidDocument(wire.KindPlaybook, path)
		if err == nil {
			results[path], err = processPlaybook(path, document.Playbook)
		}
		if _, isReported := errors.AsType[cli.Exit](failure); err != nil && (failure == nil || isReported) {
			failure = err
		}
	}
	if _, isReported := errors.AsType[cli.Exit](failure); failure != nil && !isReported {
		return failure
	}
	return cmp.Or(printResult(a, results, func() {}), failure)
}

func (a *app) newPlaybookTestCommand() *cobra.Command {
	var isStrict bool
	var config llm.Config
	c := &cobra.Command{
		Use:   "test PATH...",
		Short: "Run the scripted conversations in each playbook's tests.json offline",
		Long: `Run the scripted conversations in each playbook's tests.json.

Each turn's modelSays is the mock model response, unless --model-url is set.`,
		Example: "  parmanactl playbook test examples/playbooks --strict",
		Args:    cli.RequireArgs(1, -1),
		RunE: func(c *cobra.Command, args []string) error {
			config.APIKey = strings.TrimSpace(os.Getenv(llm.KeyVariable))
			modelClient, err := llm.New(config)
			if err != nil {
				return err
			}
			return processPlaybooks(a, args, func(path string, loadedPlaybook *playbook.Playbook) (*validator.ConversationRun, error) {
				var newJudge func(*wire.TurnRequest) playbook.Judge
				if config.URL != "" {
					newJudge = func(turn *wire.TurnRequest) playbook.Judge {
						return modelClient.NewJudge(c.Context(), loadedPlaybook, turn)
					}
				}
				return a.runConversations(filepath.Join(filepath.Dir(path), "tests.json"), loadedPlaybook, newJudge, isStrict)
			})
		},
	}
	c.Flags().BoolVar(&isStrict, "strict", false, "fail if a rule matches in no conversation")
	cli.AddModelFlags(c, &config)
	return c
}

func (a *app) runConversations(path string, loadedPlaybook *playbook.Playbook, newJudge func(*wire.TurnRequest) playbook.Judge, isStrict bool) (*validator.ConversationRun, error) {
	data, err := files.Read(path, wire.MaxDocumentBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read tests.json in the playbook's directory: %w", err)
	}
	run, report := validator.RunConversations(loadedPlaybook, path, data, newJudge)
	if run == nil {
		return nil, a.requireValid("tests.json", report)
	}
	showReport(a.textOutput, validator.Report{Errors: run.Failures})
	summary := fmt.Sprintf("%s: %s, %s failed", path, terminal.FormatCount(run.ConversationCount, "conversation", "conversations"), terminal.FormatCount(len(run.Failures), "expectation", "expectations"))
	if len(run.UncoveredRuleIDs) > 0 {
		summary += "; never matched: " + render.JoinNames(run.UncoveredRuleIDs)
	}
	if len(run.Failures) > 0 || isStrict && len(run.UncoveredRuleIDs) > 0 {
		a.textOutput.Linef("FAIL  %s", summary)
		return run, cli.Exit(cli.ExitRejected)
	}
	a.textOutput.Linef("ok    %s", summary)
	return run, nil
}
