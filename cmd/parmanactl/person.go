package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/cli"
	"github.com/parmana/parmana/internal/files"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/internal/text/textlist"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

func (a *app) newPersonCommand() *cobra.Command {
	return a.newKindCommand(wire.KindPerson, a.newPersonAddCommand(), a.newPersonEditCommand())
}

// requireUnusedName returns an error if an enrolled person has name, ignoring case.
func requireUnusedName(ctx context.Context, caller *admin.Person, name string) error {
	status, err := caller.GetStatus(ctx)
	if err != nil {
		return err
	}
	existingPerson := render.FindPerson(status.People, name)
	if existingPerson == nil {
		return nil
	}
	return wire.Problemf(wire.CodeChangeRejected, "%s, or add a key to the existing person with parmanactl person edit %s --add-key KEY.pub",
		render.DescribeNameConflict(existingPerson, name), existingPerson.Name)
}

// personEdit contains the flag values of the commands that add or change a person.
type personEdit struct {
	keysToAdd, keysToRemove, rolesToAdd, rolesToRemove []string
	aliasesToAdd, aliasesToRemove                      []string
	roleExpiryText, reason                             string
}

func (e *personEdit) buildDraft(a *app, person wire.Person, baseDocument jsonvalue.Value) (draft admin.Draft, err error) {
	var addedKeys, removedKeys []string
	for _, path := range e.keysToAdd {
		line, err := resolvePublicKey(path)
		if err != nil {
			return draft, err
		}
		addedKeys = append(addedKeys, line)
	}
	for _, keyReference := range e.keysToRemove {
		fingerprint, err := resolveFingerprint(keyReference)
		if err != nil {
			return draft, err
		}
		index := slices.Index(approvals.ComputeFingerprints(person.Keys), fingerprint)
		if index < 0 {
			return draft, wire.Problemf(wire.CodeChangeRejected, "%s has no key %s; parmanactl person list shows their keys", person.Name, fingerprint)
		}
		removedKeys = append(removedKeys, person.Keys[index])
	}
	if person.Keys, err = editList(person.Keys, addedKeys, removedKeys); err != nil {
		return draft, err
	}
	if person.Roles, err = editList(person.Roles, textlist.SplitWords(e.rolesToAdd...), textlist.SplitWords(e.rolesToRemove...)); err != nil {
		return draft, err
	}
	if person.Aliases, err = e.editAliases(person); err != nil {
		return draft, err
	}
	if person.RoleExpiry, err = e.computeRoleExpiries(person); err != nil {
		return draft, err
	}
	return buildValidDraft(a, wire.KindPerson, &person, baseDocument)
}

// editAliases returns the aliases of person after --remove-alias and --alias. A value of --remove-alias that
// equals a stored alias is not parsed as a list, so that an alias that was stored joined can be removed.
func (e *personEdit) editAliases(person wire.Person) ([]string, error) {
	addedAliases, err := textlist.ParseNames(e.aliasesToAdd...)
	if err != nil {
		return nil, fmt.Errorf("--alias: %w", err)
	}
	var removedAliases []string
	for _, value := range e.aliasesToRemove {
		aliases := []string{value}
		if !slices.Contains(person.Aliases, value) {
			if aliases, err = textlist.ParseNames(value); err != nil {
				return nil, fmt.Errorf("--remove-alias: %w", err)
			}
		}
		removedAliases = append(removedAliases, aliases...)
	}
	for _, alias := range removedAliases {
		if !slices.Contains(person.Aliases, alias) {
			return nil, wire.Problemf(wire.CodeChangeRejected, "%s has no alias %s to remove; their aliases are: %s", person.Name, hint.QuoteText(alias), cmp.Or(render.FormatList(person.Aliases), "none"))
		}
	}
	return editList(person.Aliases, addedAliases, removedAliases)
}

// computeRoleExpiries returns the expiry time of each role of person. Added roles expire at --until, and the other roles are
// unchanged.
func (e *personEdit) computeRoleExpiries(person wire.Person) (map[wire.Role]time.Time, error) {
	expiries := map[wire.Role]time.Time{}
	maps.Copy(expiries, person.RoleExpiry)
	if e.roleExpiryText != "" {
		expiresAt, err := parseExpiry("--until", e.roleExpiryText)
		roles := textlist.SplitWords(e.rolesToAdd...)
		if err != nil || len(roles) == 0 {
			return nil, cmp.Or(err, errors.New("--until requires --role or --add-role, to specify the roles that expire"))
		}
		for _, role := range roles {
			expiries[wire.Role(role)] = expiresAt
		}
	}
	maps.DeleteFunc(expiries, func(role wire.Role, expiresAt time.Time) bool {
		return expiresAt.IsZero() || !slices.Contains(person.Roles, role)
	})
	return expiries, nil
}

const aliasUsage = "an employee ID or other `name` that blocks self-approval; separate several with commas, and double-quote one that contains a comma"

const untilUsage = "the expiry `time` of the added roles: a duration such as 14d, the start of a date such as 2030-04-01, an RFC 3339 time, or never"

// resolvePublicKey returns the public key in the file at path. path may instead be the text of a passkey.
func resolvePublicKey(path string) (string, error) {
	if !approvals.IsPasskey(path) {
		return files.ReadPublicKey(path)
	}
	key, err := approvals.ParseKey(path)
	return key.Line, err
}

func registerRoleCompletions(c *cobra.Command, flagNames ...string) {
	for _, flagName := range flagNames {
		registerCompletions(c, flagName, strings.Split(render.JoinNames(wire.BuiltInRoles), ", ")...)
	}
}

func (a *app) newPersonAddCommand() *cobra.Command {
	var edit personEdit
	c := &cobra.Command{
		Use:   "add NAME --public-key KEY.pub --role ROLE...",
		Short: "Propose a new person",
		Long: `Propose a new person. A maker proposes changes, a checker approves them,
an approver signs requests, and an auditor reads the ledger.`,
		Example: "  parmanactl person add meera --public-key meera.pub --role approver",
		Args:    cli.RequireArgs(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			draft, err := edit.buildDraft(a, wire.Person{Name: args[0]}, jsonvalue.Value{})
			if err != nil {
				return err
			}
			caller, err := a.login(c.Context())
			if err != nil {
				return err
			}
			return a.proposeDraft(c.Context(), caller, draft, edit.reason, "")
		},
	}
	c.Flags().StringArrayVar(&edit.keysToAdd, "public-key", nil, "the person's public key `file`, or a passkey's line; repeat the flag for a backup key")
	c.Flags().StringArrayVar(&edit.rolesToAdd, "role", nil, "a `role`; repeat the flag, or separate values with commas")
	c.Flags().StringVar(&edit.roleExpiryText, "until", "", untilUsage)
	c.Flags().StringArrayVar(&edit.aliasesToAdd, "alias", nil, aliasUsage)
	addReasonFlag(c, &edit.reason)
	cli.RequireFlags(c, "public-key", "role")
	registerRoleCompletions(c, "role")
	return c
}

func (a *app) newPersonEditCommand() *cobra.Command {
	var edit personEdit
	c := &cobra.Command{
		Use:   "edit NAME",
		Short: "Propose a change to a person's keys, roles or aliases",
		Example: `  parmanactl person edit asha --add-key spare.pub
  parmanactl person edit meera --add-role checker --remove-role approver`,
		Args: cli.RequireArgs(1, 1),
		RunE: a.newLoginHandler(func(ctx context.Context, caller *admin.Person, args []string) error {
			activeDocument, err := fetchActiveDocument(ctx, caller, wire.KindPerson, args[0])
			if err != nil {
				return err
			}
			draft, err := edit.buildDraft(a, *activeDocument.Person, activeDocument.Value)
			if err != nil {
				return err
			}
			return a.proposeDraft(ctx, caller, draft, edit.reason, "")
		}),
	}
	c.Flags().StringArrayVar(&edit.keysToAdd, "add-key", nil, "a public key `file`, or a passkey's line, to add")
	c.Flags().StringArrayVar(&edit.keysToRemove, "remove-key", nil, "a `key` to revoke permanently: its fingerprint or .pub file")
	c.Flags().StringArrayVar(&edit.rolesToAdd, "add-role", nil, "a `role` to grant")
	c.Flags().StringArrayVar(&edit.rolesToRemove, "remove-role", nil, "a `role` to remove")
	c.Flags().StringVar(&edit.roleExpiryText, "until", "", untilUsage)
	c.Flags().StringArrayVar(&edit.aliasesToAdd, "alias", nil, aliasUsage)
	c.Flags().StringArrayVar(&edit.aliasesToRemove, "remove-alias", nil, "an `alias` to remove")
	addReasonFlag(c, &edit.reason)
	c.MarkFlagsOneRequired("add-key", "remove-key", "add-role", "remove-role", "alias", "remove-alias")
	registerRoleCompletions(c, "add-role", "remove-role")
	return c
}
