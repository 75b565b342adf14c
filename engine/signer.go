package engine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/parmana/parmana/internal/text/hint"
	"github.com/parmana/parmana/wire"
)

// KeyAssurance states whether a signing key verifies its user, as a signal with passkey set requires.
type KeyAssurance uint8

// The key assurance levels.
const (
	// KeyUnknown means that the key is not chosen yet. CheckSigner then skips the passkey requirement.
	KeyUnknown KeyAssurance = iota
	// KeyPlain is a key without user verification.
	KeyPlain
	// KeyUserVerified is a passkey, or a FIDO key that verified its user.
	KeyUserVerified
)

// NewKeyAssurance returns KeyUserVerified if isUserVerified is true, and KeyPlain otherwise.
func NewKeyAssurance(isUserVerified bool) KeyAssurance {
	if isUserVerified {
		return KeyUserVerified
	}
	return KeyPlain
}

// SignerQuery is the input of CheckSigner. Only Person is required: a query with no other field checks
// the approver role alone.
type SignerQuery struct {
	Person *wire.Person
	// Now is the time at which the roles must be unexpired. The zero time ignores Person.Until.
	Now time.Time
	// Signals are all approval signals of the request's policy.
	Signals []Signal
	// SignalName selects one of Signals. It is empty for a signature over the whole request, and when
	// counting a signature toward a guard's quorum.
	SignalName string
	// GuardCode and GuardRole identify the escalate guard whose quorum is being counted, and its role.
	GuardCode string
	GuardRole wire.Role
	// Request is the request to sign. If it is nil, CheckSigner skips notByPath, and so reports whether
	// Person could sign some request.
	Request *wire.Request
	// NotByNames, if set, is the result of FoldNotByNames, and replaces Request.
	NotByNames   *NotByNames
	KeyAssurance KeyAssurance
}

// CheckSigner returns nil if query.Person is eligible to sign, and otherwise the first unmet requirement:
// the approver role, the signal's passkey requirement, the signal's role, the guard's role, then notByPath.
// With an empty SignalName, the notByPath of every signal applies.
//
// The caller verifies the signature, and checks that the key is enrolled and that each person counts once.
func CheckSigner(query SignerQuery) error {
	person := query.Person
	if !query.Now.IsZero() {
		person = person.FilterExpiredRoles(query.Now)
	}
	lacksRole := func(role wire.Role) bool { return role != "" && !slices.Contains(person.Roles, role) }
	if lacksRole(wire.Approver) {
		return fmt.Errorf("%s does not have the role %s", person.Name, wire.Approver)
	}
	signals := query.Signals
	firstIndex := 0
	if query.SignalName != "" {
		index := slices.IndexFunc(signals, func(s Signal) bool { return s.Spec.Signal == query.SignalName })
		if index < 0 {
			return fmt.Errorf("the policy has no approval signal named %s", hint.QuoteText(query.SignalName))
		}
		signals = signals[index : index+1]
		firstIndex = index
		spec := &signals[0].Spec
		if spec.RequiresPasskey && query.KeyAssurance == KeyPlain {
			return fmt.Errorf("the signal %s requires a passkey, or a FIDO key with user verification", spec.Signal)
		}
		if lacksRole(spec.Role) {
			return fmt.Errorf("the signal %s requires the role %s, which %s does not have", spec.Signal, spec.Role, person.Name)
		}
	}
	if lacksRole(query.GuardRole) {
		return fmt.Errorf("the guard %s requires the role %s, which %s does not have", query.GuardCode, query.GuardRole, person.Name)
	}
	if query.Request == nil && query.NotByNames == nil {
		return nil
	}
	for i := range signals {
		var foldedName string
		if query.NotByNames != nil {
			foldedName = query.NotByNames[firstIndex+i]
		} else {
			foldedName = signals[i].foldNotByName(query.Request)
		}
		if err := signals[i].checkNotBy(person, foldedName); err != nil {
			return err
		}
	}
	return nil
}

// CompileSignals compiles specs, such as wire.ApprovalView.Terms, for SignerQuery.Signals.
func CompileSignals(specs []wire.ApprovalSpec) ([]Signal, error) {
	signals := make([]Signal, len(specs))
	for i, spec := range specs {
		signal, err := NewSignal(spec)
		if err != nil {
			return nil, err
		}
		signals[i] = signal
	}
	return signals, nil
}

// NotByNames has the folded value at the notByPath path of each approval signal of a policy.
type NotByNames [MaxApprovalSignals]string

// FoldNotByNames returns every value that CheckSigner reads from request. signals are the Signals of a Policy.
func FoldNotByNames(signals []Signal, request *wire.Request) (names NotByNames) {
	for i := range signals {
		names[i] = signals[i].foldNotByName(request)
	}
	return names
}

func (s *Signal) foldNotByName(request *wire.Request) string {
	if s.Spec.NotBy == "" {
		return ""
	}
	value, _ := s.notByPath.FindValue(request)
	name, _ := ParseName(value)
	return s.semantics.FoldName(name)
}

// checkNotBy returns an error if foldedName, a result of foldNotByName, is person's name or alias.
func (s *Signal) checkNotBy(person *wire.Person, foldedName string) error {
	if s.Spec.NotBy == "" {
		return nil
	}
	isSameName := func(candidate string) bool { return s.semantics.FoldName(candidate) == foldedName }
	matchesAlias := func(alias string) bool {
		return isSameName(alias) || s.semantics.SplitsAliases && slices.ContainsFunc(strings.FieldsFunc(alias, isAliasSeparator), isSameName)
	}
	if isSameName(person.Name) || slices.ContainsFunc(person.Aliases, matchesAlias) {
		return fmt.Errorf("%s identifies the signer %s; self-approval is not allowed", s.Spec.NotBy, person.Name)
	}
	return nil
}

// isAliasSeparator reports whether r may separate several aliases that were stored as one string.
func isAliasSeparator(r rune) bool { return strings.ContainsRune(",; \t\r\n\u00a0，、；،؛", r) }
