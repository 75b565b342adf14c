package patterns_test

import (
	"maps"
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/text/patterns"
	"github.com/parmana/parmana/internal/text/ucd"
)

func skipUnlessToolchainIsPinnedVersion(t *testing.T) {
	t.Helper()
	if unicode.Version != ucd.Version {
		t.Skipf("the toolchain has Unicode %s, not %s", unicode.Version, ucd.Version)
	}
}

func TestCompileExpandsEveryUnicodeClassAsRegexpDoes(t *testing.T) {
	skipUnlessToolchainIsPinnedVersion(t)
	names := []string{"Any", "Assigned", "ascii", "^Greek", "uppercase letter"}
	names = slices.AppendSeq(names, maps.Keys(unicode.Categories))
	names = slices.AppendSeq(names, maps.Keys(unicode.Scripts))
	names = slices.AppendSeq(names, maps.Keys(unicode.CategoryAliases))
	for _, name := range names {
		for _, prefix := range []string{`\p`, `\P`, `(?i)\p`, `(?i)\P`} {
			expression := prefix + "{" + name + "}"
			expected, err := syntax.Parse(expression, syntax.Perl)
			require.NoError(t, err)
			compiledPattern, err := patterns.Compile(expression)
			require.NoError(t, err)
			require.NotContains(t, strings.ToLower(compiledPattern.String()), `\p`)
			actual, err := syntax.Parse(compiledPattern.String(), syntax.Perl)
			require.NoError(t, err)
			require.True(t, expected.Op == actual.Op && slices.Equal(expected.Rune, actual.Rune), expression)
		}
	}
}

func TestCompileAgreesWithRegexpOnRandomExpressions(t *testing.T) {
	skipUnlessToolchainIsPinnedVersion(t)
	tokens := strings.Fields(`a k S σ ǅ ß - ] [ [^ [ ] ] ^ $ . * + ? | ( ) ) (?i) (?i) (?-i) (?i: (?s-i: (?m) (?) (?P<k> (?<n> {2} {1,} {01} { } , 1
		\pL \p{Lu} \P{Ll} \p{^Greek} \w \W \d \S [:upper:] [:^lower:] [: :] \Q \E \Qk+\E \x4b \x{17f} \113 \0 \n \. \] \- \\ \b \A \z a-z K-S`)
	alphabet := []rune("aAkKKsSſσςΣǄǅǆßẞ-][^{},01+.\\\n\x00\u0378")
	random := rand.New(rand.NewPCG(1, 2))
	validCount, matchCount := 0, 0
	for range 20_000 {
		var expression strings.Builder
		for range 1 + random.IntN(7) {
			expression.WriteString(tokens[random.IntN(len(tokens))])
		}
		expected, expectedErr := regexp.Compile(expression.String())
		actual, err := patterns.Compile(expression.String())
		require.Equal(t, expectedErr, err, expression.String())
		if err != nil {
			continue
		}
		validCount++
		for range 20 {
			text := make([]rune, random.IntN(5))
			for i := range text {
				text[i] = alphabet[random.IntN(len(alphabet))]
			}
			match := expected.FindStringIndex(string(text))
			if !slices.Equal(match, actual.FindStringIndex(string(text))) {
				t.Fatalf("%s and its rewrite %s differ on %q", expected, actual, string(text))
			}
			matchCount += len(match) / 2
		}
	}
	assert.Greater(t, validCount, 5000)
	assert.Greater(t, matchCount, 5000)
}

func TestCompileLeavesNoCaseFoldingToTheToolchain(t *testing.T) {
	compiledPattern, err := patterns.Compile(`(?i)k\x{378}`)
	require.NoError(t, err)
	assert.Equal(t, "(?i-i)[\\x{4b}\\x{6b}\u212a][\u0378]", compiledPattern.String())
}

func TestCheckClosed(t *testing.T) {
	for expression, cause := range map[string]string{
		`^[0-9a-f]{40}$`: "", `^(a|bc)$`: "", `^ab$|^cd$`: "", `(?i)\ATEST-\d+\z`: "", `^[\pL ]+$`: "", `^[a-z.]+@corp\.test$`: "",
		`^/share/drafts/[a-z0-9-]+\.txt$`: "", `^/share/[a-z][a-z.]*$`: "", `^[a-z/]+$`: "", `^\$[0-9]+$`: "", `^[0-9]+%$`: "",

		`abc`: "anchored", `^abc`: "anchored", `abc$`: "anchored", `(?m)^abc$`: "anchored", `^a|b$`: "anchored", `^a$|b`: "anchored",
		`^a$|`: "anchored", `(^a)?b$`: "anchored", ``: "anchored",
		`^a.*$`: "any character", `^.+$`: "any character", `^docs.example.test$`: "any character", `^[\s\S]*$`: "arbitrary text",
		`^\S+$`: "metacharacter", `^[^x]*$`: "metacharacter", `^git [a-z\s]+$`: "metacharacter", `^[ -~]{1,80}$`: "metacharacter",
		`^/share/[a-z./]+$`: `".."`, `^/share/[a-z.]+$`: `".."`, `^([a-z.]+/)+x$`: `".."`, `^/a/(\.|/|bc)*$`: `".."`, `^/docs/[a-z0-9%]+$`: `".."`,
	} {
		compiledPattern, err := patterns.Compile(expression)
		require.NoError(t, err)
		if err := patterns.CheckClosed(compiledPattern); cause == "" {
			assert.NoError(t, err, expression)
		} else {
			assert.ErrorContains(t, err, cause, expression)
		}
	}
}
