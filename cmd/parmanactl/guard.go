package main

import (
	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

func (a *app) newGuardCommand() *cobra.Command {
	return a.newKindCommand(wire.KindGuard, &cobra.Command{
		Use:   "validate FILE...",
		Short: "Validate and describe guards offline",
		Args:  cli.RequireArgs(1, -1),
		RunE: func(_ *cobra.Command, paths []string) (failure error) {
			descriptions := map[string]string{}
			for _, path := range paths {
				if document, err := a.loadValidDocument(wire.KindGuard, path); err != nil {
					failure = err
				} else {
					descriptions[document.Name] = analysis.FormatGuard(document.Guard)
					a.textOutput.Linef("%s: %s", document.Name, descriptions[document.Name])
				}
			}
			if failure != nil {
				return failure
			}
			return printResult(a, descriptions, func() {})
		},
	}, a.newBacktestCommand(wire.KindGuard, "business-hours.json"))
}
