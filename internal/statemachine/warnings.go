package statemachine

import (
	"fmt"
	"slices"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/wire"
)

// ListWarnings describes the configuration problems that a maker and a checker should correct.
func (s *State) ListWarnings() []string { return append(s.listKeyWarnings(), s.listGuardWarnings()...) }

func (s *State) listKeyWarnings() (warnings []string) {
	people := s.ListPeople()
	g := findGovernanceRoles(people)
	for _, person := range people {
		if g.canGovernWithout(person.Name) {
			continue
		}
		if keys := s.listProvisionalKeys(person.Name); len(keys) > 0 {
			warnings = append(warnings, fmt.Sprintf("The revocation of %[1]s's key %[2]s is not final, because governance needs %[1]s: that key can still revoke their other keys. Propose and approve a new key for %[1]s: parmanactl person edit %[1]s --add-key NEW.pub", person.Name, keys[0]))
		} else if len(person.Keys) == 1 && g.canGovernWithout("") {
			warnings = append(warnings, fmt.Sprintf("If %s loses their only key, no further proposal can be approved. Enroll a backup key for them, or enroll another maker and checker.", person.Name))
		}
	}
	switch {
	case !g.canGovernWithout("") && len(warnings) == 0:
		return []string{"No maker and different checker have keys, so no further proposal can be approved. Start a new deployment."}
	case g.canGovernWithout("") && !findGovernanceRoles(removePasskeys(people)).canGovernWithout(""):
		warnings = append(warnings, "No maker and different checker have SSH keys. Passkeys require a running daemon, so a lost log.key could not be replaced. Enroll SSH keys for a maker and a different checker.")
	}
	return warnings
}

func removePasskeys(people []wire.Person) []wire.Person {
	people = slices.Clone(people)
	for i := range people {
		people[i].Keys = slices.DeleteFunc(slices.Clone(people[i].Keys), func(line string) bool {
			key, _ := approvals.ParseKey(line)
			return key.Passkey != nil
		})
	}
	return people
}

func (s *State) listGuardWarnings() (warnings []string) {
	for _, record := range s.ListDocuments(wire.KindGuard) {
		if reason := s.findDocument(wire.KindGuard, record.Name).Guard.GetDisabledReason(); reason != nil {
			warnings = append(warnings, fmt.Sprintf("The guard %s allows nothing, so its calls require an approval: %v. Propose a corrected guard, or retire it.", record.Name, reason))
		}
	}
	return warnings
}
