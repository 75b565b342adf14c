package main

import (
	"context"
	"os"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/render/terminal"
)

// requestKeyReplacement prints the request to sign on standard output, and the next steps on standard error.
// If exportPath is set, the request is for that export and not for the ledger in storage.
func requestKeyReplacement(ctx context.Context, storage admin.StorageConfig, exportPath string) (err error) {
	var request *approvals.ReplacementRequest
	finalCommand := "parmanad rotate-key --lost --signed signed-twice.json --data " + terminal.QuoteIfNeeded(storage.DataDir)
	if exportPath == "" {
		request, err = admin.RequestKeyReplacement(ctx, storage)
	} else {
		request, err = admin.RequestKeyReplacementForExport(ctx, storage.DataDir, exportPath)
		finalCommand = "parmanad restore " + terminal.QuoteIfNeeded(exportPath) + " --signed signed-twice.json --data " + terminal.QuoteIfNeeded(storage.DataDir) +
			" --log-key " + terminal.QuoteIfNeeded(storage.GetReplacementKeyPath())
	}
	if err != nil {
		return err
	}
	stderr := terminal.Printer{Writer: os.Stderr}
	stderr.Linef("The new log key is %s", request.LogKey)
	stderr.Linef("The key is stored in %s, and has no effect until a maker and a different checker sign the request on standard output.", storage.GetReplacementKeyPath())
	stderr.Linef("Confirm the public key with each of them directly. With the request saved as request.json:")
	stderr.Linef("  1. The maker runs:   parmanactl key sign-replacement request.json > signed-once.json")
	stderr.Linef("  2. The checker runs: parmanactl key sign-replacement signed-once.json > signed-twice.json")
	stderr.Linef("  3. Within 72 hours:  %s", finalCommand)
	return terminal.PrintJSON(stdout, request)
}

func replaceKey(ctx context.Context, storage admin.StorageConfig, signedPath string) error {
	request, err := cli.ReadReplacementRequest(signedPath)
	if err != nil {
		return err
	}
	rotation, err := admin.ReplaceKey(ctx, storage, request)
	if err != nil {
		return err
	}
	stdout.Linef("From entry %s the log key is %s", rotation.EntryIndex, rotation.LogKey)
	stdout.Linef("Back up %s now, copy it to any other daemon, and create a new export: the new key cannot restore earlier exports.", admin.LogKeyFile)
	return nil
}
