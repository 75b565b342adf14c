package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// KeyAddition is a change that adds keys to a person who is already enrolled. Anyone with the private
// keys can then sign as that person.
type KeyAddition struct {
	Person string `json:"person"`
	// Keys are the new keys, each with its fingerprint.
	Keys []string `json:"keys"`
	// Roles are all of the person's roles after the change, each with its expiry time if it has one.
	Roles string `json:"roles"`
}

// FindKeyAddition returns the keys that draft adds to an existing person, or nil if it adds none.
func FindKeyAddition(draft admin.Draft) (*KeyAddition, error) {
	if draft.Kind != wire.KindPerson || draft.ReplacedDocument.IsZero() || draft.Document.IsZero() {
		return nil, nil
	}
	oldVersion, oldVersionErr := validator.ReloadDocument(draft.Kind, draft.ReplacedDocument)
	newVersion, newVersionErr := validator.ReloadDocument(draft.Kind, draft.Document)
	if err := cmp.Or(oldVersionErr, newVersionErr); err != nil {
		return nil, err
	}
	addition := &KeyAddition{Person: oldVersion.Name, Roles: FormatRoles(newVersion.Person, newVersion.Person.Roles)}
	for _, key := range findNewKeys(oldVersion.Person, newVersion.Person) {
		addition.Keys = append(addition.Keys, FormatKey(key))
	}
	if len(addition.Keys) == 0 {
		return nil, nil
	}
	return addition, nil
}

// String describes the addition as an imperative without a final period, for a question or a checkbox label.
func (k *KeyAddition) String() string {
	if len(k.Keys) > 1 {
		return fmt.Sprintf("Add %d keys to the existing person %s: %s gain the roles %s", len(k.Keys), k.Person, strings.Join(k.Keys, " and "), k.Roles)
	}
	return fmt.Sprintf("Add a key to the existing person %s: %s gains the roles %s", k.Person, k.Keys[0], k.Roles)
}

func findNewKeys(oldVersion, newVersion *wire.Person) []approvals.Key {
	existing := ParseKeys(oldVersion)
	return slices.DeleteFunc(ParseKeys(newVersion), func(key approvals.Key) bool {
		return slices.ContainsFunc(existing, func(existingKey approvals.Key) bool { return existingKey.Line == key.Line })
	})
}

// FindPerson returns the element of people whose name equals name when case is ignored, or nil.
func FindPerson(people []wire.Person, name string) *wire.Person {
	index := slices.IndexFunc(people, func(person wire.Person) bool { return fold.FoldCase(person.Name) == fold.FoldCase(name) })
	if index < 0 {
		return nil
	}
	return &people[index]
}

// DescribeNameConflict explains why a new person cannot be enrolled under name, which existing already has.
func DescribeNameConflict(existing *wire.Person, name string) string {
	text := fmt.Sprintf("the person %s already exists, with the roles %s", existing.Name, FormatRoles(existing, existing.Roles))
	if name != existing.Name {
		text += fmt.Sprintf(", and the name %s differs only in case", name)
	}
	return text + "; enroll a different person under another name"
}

func formatAliases(person *wire.Person) string { return cmp.Or(FormatList(person.Aliases), "none") }

// FormatRevokedKeyWarning returns a warning for the checker if proposal was signed with a revoked key, or "".
func FormatRevokedKeyWarning(proposal *wire.Proposal) string {
	if !proposal.IsMakerKeyRevoked {
		return ""
	}
	return fmt.Sprintf("This proposal was made with a revoked key, which may have been stolen. Confirm each new fingerprint with %s, in person or by voice.", proposal.Name)
}

var personColumns = []validator.Column{
	{Title: "Roles", FormatCell: func(d *validator.LoadedDocument) string { return FormatRoles(d.Person, d.Person.Roles) }},
	{Title: "Keys", FormatCell: func(d *validator.LoadedDocument) string {
		return strings.Join(approvals.ComputeFingerprints(d.Person.Keys), " ")
	}},
	{Title: "Aliases", FormatCell: func(d *validator.LoadedDocument) string { return formatAliases(d.Person) }},
}

func analyzePersonChange(change *Change, input *changeInput) error {
	change.Cautions = listPersonCautions(input.draft.Name, cmp.Or(input.oldDocument.Person, new(wire.Person)), cmp.Or(input.newDocument.Person, new(wire.Person)))
	addition, err := FindKeyAddition(input.draft)
	if err != nil || addition == nil {
		return err
	}
	change.KeyAddition = addition
	change.Cautions = append(change.Cautions, fmt.Sprintf("%s is already enrolled. Anyone with a new key can sign as %s, with the roles %s.", addition.Person, addition.Person, addition.Roles))
	return nil
}

// listPersonCautions describes how the roles, aliases and keys of the person name change.
// oldVersion is empty for a new person, and newVersion is empty for a retirement.
func listPersonCautions(name string, oldVersion, newVersion *wire.Person) (cautions []string) {
	isRetired := newVersion.Name == ""
	addedRoles := slices.DeleteFunc(slices.Clone(newVersion.Roles), func(role wire.Role) bool {
		return slices.Contains(oldVersion.Roles, role) && oldVersion.RoleExpiry[role].Equal(newVersion.RoleExpiry[role])
	})
	if len(addedRoles) > 0 {
		cautions = append(cautions, fmt.Sprintf("%s gains: %s.", name, FormatRoles(newVersion, addedRoles)))
	}
	if removedAliases := subtractItems(oldVersion.Aliases, newVersion.Aliases); len(removedAliases) > 0 && !isRetired {
		cautions = append(cautions, fmt.Sprintf("%s could then approve claims made in the name of: %s.", name, FormatList(removedAliases)))
	}
	if addedAliases := subtractItems(newVersion.Aliases, oldVersion.Aliases); len(addedAliases) > 0 {
		cautions = append(cautions, fmt.Sprintf("%s gains %s: %s.", name, terminal.FormatCount(len(addedAliases), "alias", "aliases"), FormatList(addedAliases)))
	}
	if removedRoles := subtractItems(oldVersion.Roles, newVersion.Roles); len(removedRoles) > 0 {
		cautions = append(cautions, fmt.Sprintf("%s no longer has the roles: %s.", name, JoinNames(removedRoles)))
	}
	if isRetired {
		cautions = append(cautions, fmt.Sprintf("Requests that %s has signed and that have not run become pending again, and this person's open proposals are closed.", name))
	}
	for _, key := range findNewKeys(oldVersion, newVersion) {
		cautions = append(cautions, fmt.Sprintf("New %s: confirm this fingerprint with %s, by a channel that you trust.", FormatKey(key), name))
	}
	remainingKeys := ParseKeys(newVersion)
	for _, key := range ParseKeys(oldVersion) {
		if !slices.ContainsFunc(remainingKeys, func(existingKey approvals.Key) bool { return existingKey.Fingerprint == key.Fingerprint }) {
			cautions = append(cautions, fmt.Sprintf("The %s of %s is revoked permanently.", FormatKey(key), name))
		}
	}
	return cautions
}

// subtractItems returns the elements of items that are not in excludedItems.
func subtractItems[T comparable](items, excludedItems []T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return slices.Contains(excludedItems, item) })
}

// ParseKeys parses person.Keys. person must be a validated document.
func ParseKeys(person *wire.Person) []approvals.Key {
	keys := make([]approvals.Key, len(person.Keys))
	for i, line := range person.Keys {
		keys[i], _ = approvals.ParseKey(line) // Validation has already parsed every key.
	}
	return keys
}

// FormatKey returns key's fingerprint, and for a passkey its origin.
func FormatKey(key approvals.Key) string {
	if key.Passkey == nil {
		return "key " + key.Fingerprint
	}
	return "passkey " + approvals.ShortenFingerprint(key.Fingerprint) + " for " + key.Passkey.Origin
}
