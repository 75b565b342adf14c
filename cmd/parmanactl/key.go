package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func (a *app) newKeygenCommand() *cobra.Command {
	var skipEncryption bool
	c := &cobra.Command{
		Use:   "keygen FILE",
		Short: "Generate a signing key",
		Long: `Generate an Ed25519 key in OpenSSH's format, as FILE and FILE.pub.

The key is encrypted with a passphrase, because an agent on your machine can read your files.`,
		Example: "  parmanactl keygen ~/.ssh/parmana",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) (err error) {
			path := args[0]
			publicKeyPath := path + ".pub"
			for _, outputPath := range []string{path, publicKeyPath} {
				if _, err := os.Lstat(outputPath); err == nil {
					return fmt.Errorf("%s already exists, and a key is never overwritten; choose another name", outputPath)
				}
			}
			var passphrase []byte
			if !skipEncryption {
				if passphrase, err = a.readNewPassphrase(c.Context()); err != nil {
					return fmt.Errorf("%w, or --no-passphrase for an unencrypted key", err)
				}
			}
			key, file, err := approvals.GenerateKey(passphrase)
			if err != nil {
				return err
			}
			publicKeyText := approvals.FormatPublicKey(key.PublicKey())
			fingerprint := ssh.FingerprintSHA256(key.PublicKey())
			if err := files.Create(path, file, 0o600); err != nil {
				return err
			}
			if err := files.Create(publicKeyPath, []byte(publicKeyText+"\n"), 0o644); err != nil {
				return err
			}
			return printResult(a, map[string]string{"publicKey": publicKeyText, "fingerprint": fingerprint}, func() {
				a.textOutput.Linef("Generated %s, with the fingerprint %s.\nKeep that file secret, and send %s to the maker who enrolls you.", path, fingerprint, publicKeyPath)
			})
		},
	}
	c.Flags().BoolVar(&skipEncryption, "no-passphrase", false, "do not encrypt the key")
	return c
}

func (a *app) readNewPassphrase(ctx context.Context) ([]byte, error) {
	newPassphrase, err := a.readPassphrase(ctx, "New passphrase")
	switch {
	case err != nil:
		return nil, err
	case len(newPassphrase) == 0:
		return nil, errors.New("the passphrase is empty; enter a non-empty passphrase")
	case a.passphrasePath != "":
		return newPassphrase, nil
	}
	confirmation, err := a.readPassphrase(ctx, "Confirm passphrase")
	if err == nil && !bytes.Equal(newPassphrase, confirmation) {
		err = errors.New("the two passphrases differ; try again")
	}
	return newPassphrase, err
}

func (a *app) newKeyCommand() *cobra.Command {
	var reason string
	revokeCommand := &cobra.Command{
		Use:   "revoke FINGERPRINT|KEY.pub",
		Short: "Revoke one of your own keys immediately",
		Long: `Revoke one of your own keys immediately. No checker is required.
The key's unconsumed signatures become invalid.

If no maker and different checker exist without you, the revoked key can still revoke
your other keys, and sign a proposal that adds a new key for you. Approval of that
proposal ends both permissions.`,
		Example: `  parmanactl --key spare key revoke laptop.pub --reason "Laptop stolen"`,
		Args:    cli.RequireArgs(1, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			fingerprint, err := resolveFingerprint(args[0])
			if err != nil {
				return err
			}
			if err := a.checkOwnKey(ctx, caller, fingerprint); err != nil {
				return err
			}
			if err := a.requireConfirmation(ctx, "Revoke %s's key %s?", caller.Name, fingerprint); err != nil {
				return err
			}
			receipt, err := caller.RevokeKey(ctx, fingerprint, reason)
			if err != nil {
				return err
			}
			return printResult(a, receipt, func() {
				a.textOutput.Linef("Revoked %s, at entry %s. To make the revocation final, have a new key approved:\n  parmanactl person edit %s --add-key NEW.pub", fingerprint, receipt.EntryIndex, caller.Name)
			})
		}),
	}
	addReasonFlag(revokeCommand, &reason)
	return newGroupCommand("key", "Revoke your own keys, or authorize the replacement of a lost log key", revokeCommand, a.newSignReplacementCommand())
}

// checkOwnKey returns an error if fingerprint identifies another person's key, and prints a warning if it identifies
// the only key of caller.
func (a *app) checkOwnKey(ctx context.Context, caller *admin.Person, fingerprint string) error {
	records, err := caller.ListDocuments(ctx, wire.KindPerson)
	if err != nil {
		return err
	}
	for _, record := range records {
		document, err := validator.ReloadDocument(wire.KindPerson, record.Document)
		if err != nil {
			return err
		}
		person := document.Person
		switch {
		case !slices.Contains(approvals.ComputeFingerprints(person.Keys), fingerprint):
		case person.Name != caller.Name:
			return wire.Problemf(wire.CodeChangeRejected, "the key belongs to %[1]s, and a person can revoke only their own keys; block it immediately with parmanactl freeze --person %[1]s, and then propose parmanactl person edit %[1]s --remove-key", person.Name)
		case len(person.Keys) == 1:
			a.textOutput.Linef("This is your last unrevoked key. If no maker and different checker exist without you, you need a copy of one of your revoked keys to sign for a new one.")
		}
	}
	return nil
}

// resolveFingerprint returns the fingerprint of keyReference, which is a fingerprint or the path of a public key.
func resolveFingerprint(keyReference string) (string, error) {
	if strings.HasPrefix(keyReference, "SHA256:") {
		return keyReference, nil
	}
	line, err := files.ReadPublicKey(keyReference)
	return approvals.ComputeFingerprints([]string{line})[0], err
}

func addReasonFlag(c *cobra.Command, reason *string) {
	c.Flags().StringVar(reason, "reason", "", "the reason, which is recorded in the ledger")
}

func (a *app) showWarnings(warnings []string) {
	for _, warning := range warnings {
		a.textOutput.Linef("Warning: %s", warning)
	}
}
