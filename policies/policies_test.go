package policies_test

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/policies"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

// signerClaim captures the signer in "once X has signed", "signed by X" and "X's signature".
var signerClaim = regexp.MustCompile(`(?i)once ([\w ]+) has signed|signed by ([\w ]+)|and ([\w ]+)(?:'s signature| signed this)`)

// assertClaimedRolesAreRequired checks that each signer that the text of policy names is any approver,
// or a person with a role that an approval signal requires.
func assertClaimedRolesAreRequired(t *testing.T, policy *engine.Policy) {
	texts := []string{policy.Spec.Description}
	for _, rule := range policy.Spec.Rules {
		texts = append(texts, rule.Outcome.Reason)
	}
	enforcedSigners := []string{"approver"}
	for _, signal := range policy.Signals {
		if signal.Spec.Role != "" {
			enforcedSigners = append(enforcedSigners, strings.ReplaceAll(string(signal.Spec.Role), "-", " "))
		}
	}
	claims := signerClaim.FindAllStringSubmatch(strings.Join(texts, "\n"), -1)
	require.NotEmpty(t, claims, policy.Ref.ID)
	for _, claim := range claims {
		assert.Regexp(t, strings.Join(enforcedSigners, "|"), strings.Join(claim[1:], ""), policy.Ref.ID)
	}
}

func TestShippedPoliciesAreValidAndFullyCovered(t *testing.T) {
	paths, err := fs.Glob(policies.Files, "*/*/policy.json")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, file := range paths {
		data, err := policies.Files.ReadFile(file)
		require.NoError(t, err)
		document, report := validator.LoadDocument(wire.KindPolicy, file, data)
		require.Zero(t, report)
		assert.Zero(t, analysis.InspectPolicy(document.Policy), file)
		assertClaimedRolesAreRequired(t, document.Policy)

		data, err = policies.Files.ReadFile(path.Dir(file) + "/tests.json")
		require.NoError(t, err)
		run, report := validator.RunTests(document.Policy, file, data)
		require.Zero(t, report)
		assert.Empty(t, run.UncoveredRuleIDs, file)
		for _, testCase := range run.Cases {
			assert.True(t, testCase.HasPassed, "%s: %s: %s", file, testCase.Name, testCase.FormatFailure())
		}
	}
}
