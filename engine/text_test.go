package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/semantics"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

func parseJSON(t *testing.T, text string) jsonvalue.Value {
	t.Helper()
	value, err := jsonvalue.Parse([]byte(text))
	require.NoError(t, err, text)
	return value
}

// compileTextGuard compiles a guard with one condition on parameters.x. operand is JSON.
func compileTextGuard(t *testing.T, version int, effect wire.GuardEffect, operator engine.Operator, operand string) *engine.Guard {
	t.Helper()
	condition := engine.Condition{Fact: "parameters.x", Operator: operator, Value: parseJSON(t, operand)}
	compiledGuard, err := engine.CompileGuardUnder(semantics.GetRules(version), engine.GuardSpec{Effect: effect, Conditions: []engine.Condition{condition}})
	require.NoError(t, err)
	return compiledGuard
}

func buildRequest(value jsonvalue.Value) *wire.Request {
	return &wire.Request{Action: "text", Target: "thing", Parameters: jsonvalue.Object(jsonvalue.NewMember("x", value))}
}

func matchesValue(compiledGuard *engine.Guard, value jsonvalue.Value) bool {
	matchedGuards, _ := engine.MatchGuards([]*engine.Guard{compiledGuard}, "bot", buildRequest(value))
	return len(matchedGuards) == 1
}

func matchesText(compiledGuard *engine.Guard, text string) bool {
	return matchesValue(compiledGuard, jsonvalue.String(text))
}

func TestStructuredOperatorsClassifyEachSpelling(t *testing.T) {
	for _, c := range []struct {
		operator engine.Operator
		operand  string
		// inside matches an allow and a deny guard, and outside neither. The others match only a deny guard.
		inside, outside, denied, indeterminate []string
	}{{
		operator: engine.PathWithin, operand: `["/share/drafts/", "/tmp/café"]`,
		inside:  []string{"/share/drafts", "/share/drafts/a.txt", "/share//drafts/./a/", "/share/drafts/..a", "/share/drafts/100%.txt", "/share/drafts/a b", "/tmp/café/x", "/share/drafts/20%faster%up.txt", "/share/drafts/%e0%a4%85"},
		outside: []string{"/", "/share", "/share/drafts2/a", "/share/drafts-old", "/x/share/drafts/a", "/tmp/cafe"},
		denied: []string{
			"/share/Drafts/a", "/share/drаfts/a", "/share/drafts ", "/share/drafts./a", `/share\drafts\a`, "/share%2Fdrafts/a", "/share/%2564rafts/a",
			"/share/dra\u200bfts/a", "/tmp/cafe\u0301/x", "/share;v=1/drafts/a", "/share／drafts", `/share/DRAFTS/a\b`,
		},
		indeterminate: []string{
			"", "drafts/a", " /share/drafts/a", "~/a", `C:\share`, "file:///share/drafts/a", "/share/drafts/../private/pay.txt", "/share/drafts/..", "/other/../x",
			`/share/drafts/..\private`, "/share/drafts/%2e%2E/x", "/share/drafts/.%252e%252fx", "/share/drafts/..;/x", "/share/drafts/.. /x", "/share/drafts/．．/x",
			"/share/drafts/%c0%ae%c0%ae/a", "/share/drafts/%u002e%u002e", "/share/drafts/%U002E./a", "/share/drafts/..%c1%1ca", "/share/drafts/%e0%80%ae./a",
			"/share/drafts/%25c0%25ae./a", "/share/drafts/%25u002e./a", "/share/drafts/%e0%2580%25ae./a", "/share/drafts/%fc%80%80%80%80%ae./a",
			"/share/drafts/.\u200b./x", "/share/drafts/..%00/x", "/share/drafts/a\x00", "/share/drafts/a\n", "/share/drafts/%2525252525252e", "/share/drafts/" + strings.Repeat("a", 1<<20),
		},
	}, {
		operator: engine.URLWithin, operand: `["https://docs.example.test", "http://wiki.test:8080/team/", "http://[2001:db8::1]", "http://192.0.2.1/a"]`,
		inside: []string{
			"https://docs.example.test", "HTTPS://Docs.Example.Test:443/a?q=../x#y", "https://docs.example.test?x@other.test", "https://docs.example.test/a%20b/é",
			"http://wiki.test:8080/team", "http://wiki.test:08080/team/a", "http://[2001:DB8:0::1]:80/", "http://192.0.2.1/a/b",
		},
		outside: []string{
			"https://docs.example.test.other.test/", "https://docs.example.testx", "http://docs.example.test/", "https://docs.example.test:8443/", "https://a.docs.example.test/",
			"https://other.test/https://docs.example.test", "https://other.test#@docs.example.test", "http://wiki.test:8080/teams", "http://wiki.test/team/", "http://192.0.2.10/a",
		},
		denied: []string{"https://docs.example.test./", "http://wiki.test:8080//team", "http://wiki.test:8080/%74eam/", "http://wiki.test:8080/TEAM", "http://wiki.test:8080/team;x/a", "http://wiki.test:8080/team%2fa"},
		indeterminate: []string{
			"", "docs.example.test", "//docs.example.test", "https:docs.example.test", "https:///docs.example.test", " https://docs.example.test", "https://docs.example.test/a b",
			"https://docs.example.test@other.test/", "https://u@docs.example.test/", `https://docs.example.test\@other.test/`, "https://docs.exa\tmple.test", "https://docs。example.test",
			"https://dоcs.example.test", "https://docs%2eexample.test", "https://docs.example.test:/", "https://docs.example.test:65979/", "https://docs..example.test",
			"http://wiki.test:8080/team/../x", "http://wiki.test:8080/team/./x", "http://wiki.test:8080/team/%2e%2e/x", "http://wiki.test:8080/team/..%2fx", "http://wiki.test:8080/team/%252e%252e/x",
			"http://wiki.test:8080/team/..;/x", "http://wiki.test:8080/team/%c0%ae%c0%ae/x", "http://wiki.test:8080/team/%u002e", "http://wiki.test:8080/team/%25c0%25ae./x", "http://wiki.test:8080/team/..%5cx",
			"http://3221225985/a", "http://0xc0.0.2.1/a", "http://192.0.02.1/a", "http://192.0.2.1./a", "http://[::ffff:c000:201]/a", "file://docs.example.test/a",
		},
	}, {
		operator: engine.CommandIn, operand: `["git status", "ls", "echo 'a b'"]`,
		inside: []string{
			"git status", "  git\tstatus -s ", `"git" st'at'us`, `\ls`, "git status && ls | ls || ls; ls\nls\n", `echo a\ b`, `ls "a;b" '$(x)' \* "\$x" "end$" a#b HEAD~1 @{1}`,
			"ls @{u}..HEAD", "ls HEAD@{1}..HEAD@{0}", "ls {a},{b}",
		},
		outside: []string{"", "\n", "git", "git statusx", "git stash", "gitstatus", "'git status'", "git -C x status", "lsof", "echo a b", "touch ls"},
		denied:  []string{"git status && touch x", "touch x; ls", "ls\ntouch x", "ls | sh", "/bin/ls", "./ls", "ls/x/../../ls", "LS", "ls.exe", "ls\u2800", "git Status", "lѕ"},
		indeterminate: []string{
			"ls $(touch x)", "ls `touch x`", `ls "$HOME"`, "ls ${x}", "ls $((1))", "ls $", `ls $'\x41'`, `ls $"a"`, "ls <(x)", "ls *", "ls a?", "ls [a]", "ls @(a)", "ls {a,b}", "ls {1..3}", "ls {a},b}", "ls {{a},b}", "ls @{u}..{a,b}", "ls ~", "ls a=~", "ls =ls",
			"X=1 ls", "X=1", "export X=1", "ls > x", "ls 2>&1", "ls <<< a", "ls |& ls", "ls &", "! ls", "(ls)", "{ ls; }", "if ls; then ls; fi", "for a in b; do ls; done", "ls() { x; }",
			"time ls", "[[ a ]]", "coproc ls", "ls # ; touch x", "# only", "ls 'a", "ls &&", "ls \\\ntouch", `ls \`, "ls\rtouch x", "ls\x00", strings.Repeat("ls;", 300), strings.Repeat("(", 1<<20), strings.Repeat("(", 16_000),
		},
	}} {
		allowGuard, denyGuard := compileTextGuard(t, 2, wire.GuardAllow, c.operator, c.operand), compileTextGuard(t, 2, wire.GuardDeny, c.operator, c.operand)
		predicate, err := c.operator.CompilePredicate("string", parseJSON(t, c.operand))
		require.NoError(t, err)
		for class, texts := range map[string][]string{"inside": c.inside, "outside": c.outside, "denied": c.denied, "indeterminate": c.indeterminate} {
			for _, text := range texts {
				assert.Equal(t, class == "inside", matchesText(allowGuard, text), "allow, %s: %.80q", class, text)
				assert.Equal(t, class != "outside", matchesText(denyGuard, text), "deny, %s: %.80q", class, text)
				assert.Equal(t, class == "indeterminate", predicate(jsonvalue.String(text)) == engine.Unknown, "%s: %.80q", class, text)
			}
		}
	}
}

func TestNearMissesMatchADenyGuardAndOrdinaryTextDoesNot(t *testing.T) {
	padding := strings.Repeat("\u200b \n\u2800", 10_000)
	whitespaceVariants := []string{"Shady  GmbH", "Shady\tGmbH", "Shady\nGmbH", "Shady\u3164GmbH", "Shady\u2800GmbH", "Shady" + padding + "GmbH", "Shady GmbH\u2800"}
	for _, c := range []struct {
		operator              engine.Operator
		operand               string
		nearMisses, unrelated []string
	}{
		{"eq", `"Shady GmbH"`, []string{"Shady GmbH ", "shady gmbh", "Shаdy GmbH", "Sһady\u00a0GmbH", "Sha\u200bdy GmbH\n", "Ｓhady GmbH", padding + "Shady GmbH" + padding}, []string{"Shady AG", "5hady GmbH", "Shady GrnbH"}},
		{"eq", `"Shady GmbH"`, append(whitespaceVariants, "ShadyGmbH", "Sha dy GmbH", "Sha\u200ady GmbH"), nil},
		{"starts_with", `"Shady GmbH"`, whitespaceVariants[:len(whitespaceVariants)-1], []string{"Shady AG"}},
		{"ends_with", `"Shady GmbH"`, whitespaceVariants, []string{"Other GmbH"}},
		{"matches", `"^Shady GmbH$"`, whitespaceVariants, []string{"Shady AG"}},
		{"starts_with", `"rm -rf "`, []string{"rm  -rf x", "rm\t-rf\tx", "rm -rf\u3164x"}, []string{"rm -rfv x"}},
		{"ends_with", `" AG"`, []string{"Shady\tAG", "Shady\u2800AG", "ag"}, []string{"Verlag", "Müller Verlag"}},
		{"starts_with", `"/my files/"`, []string{"/my  files/a", "//my\u3164files/a"}, []string{"/my/files/a"}},
		{"in", `["invoice", "O1"]`, []string{"inνoice", "ΙΝVΟΙСΕ", "о1"}, []string{"01", "Ol", "innoice"}},
		{"in", `["/etc/passwd", "root"]`, []string{"/etc//passwd", "/etc/x/../passwd", "etc/passwd", "../../etc/passwd", "passwd"}, []string{"alice", "/passwd", "/etc/passwd2", "/root"}},
		{"starts_with", `"/share/private/"`, []string{
			"/share//private/a", "/share/x/../private/a", "private/a", "./private/a", "../private/a", "share/private/a", "~/private/a", "/share/private", "/Share/Private/a",
			`\share\private\a`, "/share/%u0070rivate/a", "/share%c0%afprivate/a", "/share/%70rivate/a", "file:///share/private/a", `/share//private/a\..\..\x`, "/share/" + strings.Repeat("./", 100_000) + "private/é",
		}, []string{"/share/drafts/a", "drafts/a", "/share/private2/a", "privateer", "/private/a", "/share", "", "notes.txt"}},
		{"starts_with", `"/"`, []string{" /help"}, []string{"hello", ""}},
		{"starts_with", `"//"`, nil, []string{"/share/a"}},
		{"starts_with", `"rm "`, []string{"RM x", " rm x", "rm"}, []string{"rmdir x"}},
		{"starts_with", `" "`, nil, []string{"a"}},
		{"ends_with", `".exe"`, []string{"a.EXE", "a.exe ", "a.ехе", "/a.exe/.", "/a.exe.", strings.Repeat("é", 100_000) + ".Exe"}, []string{"a.exes", "exe"}},
		{"ends_with", `"/.env"`, []string{".env", "a/.env/", `a\.env`}, []string{"a.env"}},
		{"matches", `"secret-[a-f]+"`, []string{"a SECRET-AB", "sеcret–a", "sec\u200bret-a", "Иван: sеcret-a"}, []string{"secret-9", "sec\nret-a"}},
		{"matches", `"^Рога$"`, []string{"рога", "Poгa"}, []string{"Нога"}},
		{"matches", `"^[A-Z]{2}[0-9]+$"`, []string{" AB12", "АВ12"}, []string{"ab12"}},
		{"matches", `"^/share/(private|hr)/"`, []string{"/share//hr/a", "/share/x/../private/", "hr/a", "share/private/a"}, []string{"/share/drafts/a", "drafts/a"}},
		{"matches", `"(?i)^/share/private/"`, []string{"/share//private/a", "Private/a"}, []string{"drafts/a"}},
		{"matches", `"^/[a-z]"`, nil, []string{"abc"}},
		{"matches", `"^[^A-Z]"`, nil, []string{"INR", "Acme"}},
		{"matches", `"[a-z]"`, nil, []string{"INR"}},
		{"matches", `"[A-Za-z]"`, nil, []string{"Иван"}},
		{"matches", `"^[^А-Я]"`, nil, []string{"ВЕРА", "Анна"}},
		{"matches", `"\\p{Cyrillic}|\\x{200b}"`, nil, []string{"Acme"}},
		{"matches", `".{6}"`, nil, []string{"abc\ndef"}},
		{"neq", `"INR"`, nil, []string{"INR"}},
	} {
		for _, effect := range []wire.GuardEffect{wire.GuardDeny, wire.GuardEscalate} {
			version2Guard, version1Guard := compileTextGuard(t, 2, effect, c.operator, c.operand), compileTextGuard(t, 1, effect, c.operator, c.operand)
			for _, text := range c.nearMisses {
				assert.True(t, matchesText(version2Guard, text), "%s %s: %.80q", c.operator, c.operand, text)
				assert.False(t, matchesText(version1Guard, text), "version 1, %s %s: %.80q", c.operator, c.operand, text)
			}
			for _, text := range c.unrelated {
				assert.False(t, matchesText(version2Guard, text), "%s %s: %.80q", c.operator, c.operand, text)
			}
		}
	}
}

func TestFoldingNeverAllowsAndCoversArrays(t *testing.T) {
	for _, c := range []struct {
		effect          wire.GuardEffect
		operator        engine.Operator
		operand, value  string
		expectedToMatch bool
	}{
		{wire.GuardAllow, "eq", `"Acme"`, `"acme"`, false},
		{wire.GuardAllow, "matches", `"^Acme$"`, `"Acme "`, false},
		{wire.GuardAllow, "contains", `"Acme"`, `["acme"]`, false},
		{wire.GuardAllow, "neq", `"Shady"`, `"shady "`, false},
		{wire.GuardAllow, "neq", `"Shady"`, `"Acme"`, true},
		{wire.GuardAllow, "not_in", `["/etc/passwd"]`, `"/etc/./passwd"`, false},
		{wire.GuardAllow, "not_contains", `"Shady"`, `["Acme", "Shаdy"]`, false},
		{wire.GuardDeny, "neq", `"INR"`, `"inr"`, true},
		{wire.GuardDeny, "contains_any", `["/etc/passwd"]`, `["é", "/etc/é/../passwd"]`, true},
		{wire.GuardDeny, "contains_all", `["a", "b", 1]`, `["А", "B ", 1]`, true},
		{wire.GuardDeny, "contains_all", `["a", "b"]`, `["A", "а"]`, false},
		{wire.GuardDeny, "eq", `["rm", ["-rf"]]`, `["RM", ["-rf "]]`, true},
		{wire.GuardDeny, "eq", `["rm", "-rf"]`, `["RM", "-i"]`, false},
	} {
		assert.Equal(t, c.expectedToMatch, matchesValue(compileTextGuard(t, 2, c.effect, c.operator, c.operand), parseJSON(t, c.value)), "%+v", c)
	}
}

func TestAnUnsafeAllowGuardCompilesAndMatchesOnlyUnderVersion1(t *testing.T) {
	for operator, operand := range map[engine.Operator]string{"starts_with": `"/share/"`, "ends_with": `".txt"`, "matches": `"^/share/.*$"`} {
		version1Guard, version2Guard := compileTextGuard(t, 1, wire.GuardAllow, operator, operand), compileTextGuard(t, 2, wire.GuardAllow, operator, operand)
		assert.True(t, matchesText(version1Guard, "/share/a.txt"))
		assert.NoError(t, version1Guard.GetDisabledReason())
		assert.False(t, matchesText(version2Guard, "/share/a.txt"))
		assert.ErrorContains(t, version2Guard.GetDisabledReason(), "path_within")
		assert.NoError(t, compileTextGuard(t, 2, wire.GuardDeny, operator, operand).GetDisabledReason())
	}
}

// buildTextPolicy returns a policy over the string x. Each rule is an outcome, a space and conditions in JSON.
func buildTextPolicy(t *testing.T, rules ...string) jsonvalue.Value {
	t.Helper()
	abbreviations := strings.NewReplacer("LEAD", `{"fact": "lead", "operator": "is_true"}`, "CFO", `{"fact": "cfo", "operator": "is_true"}`,
		"UNSIGNED", `{"fact": "cfo", "operator": "is_false"}`, "ALWAYS", `{"always": true}`, "X(", `{"fact": "x", "operator": `, "=", `, "value": `, ")", "}")
	ruleTexts := make([]string, len(rules))
	for i, rule := range rules {
		outcome, conditions, _ := strings.Cut(rule, " ")
		ruleTexts[i] = fmt.Sprintf(`{"id": "r%d", "condition": {"all": [%s]}, "outcome": {"action": %q, "reason": "Test reason."}}`, i, abbreviations.Replace(conditions), outcome)
	}
	return parseJSON(t, `{"policyId": "text", "policyVersion": "1.0.0", "schemaVersion": "1.0.0",
		"signalsSchema": {"x": "string", "lead": "boolean", "cfo": "boolean"}, "boundSignals": {"x": "parameters.x"},
		"approvalSignals": {"lead": {"resourceId": "target"}, "cfo": {"resourceId": "target"}}, "rules": [`+strings.Join(ruleTexts, ",")+`]}`)
}

func TestAmbiguousValueIsDeniedUnderEverySignalSet(t *testing.T) {
	const pending, rejected, ambiguous = wire.CodeApprovalRequired, wire.CodeRuleRejected, wire.CodeAmbiguousValue
	for name, c := range map[string]struct {
		rules    []string
		expected map[string]jsonvalue.Code
	}{
		"deny list":       {[]string{`reject X("in"=["Shady GmbH"])`, `approve LEAD`}, map[string]jsonvalue.Code{"Shady GmbH": rejected, "Shady GmbH ": ambiguous, "Acme": pending}},
		"negated approve": {[]string{`approve LEAD, X("neq"="Shady GmbH")`, `reject ALWAYS`}, map[string]jsonvalue.Code{"Shady GmbH": rejected, "shady gmbh": ambiguous, "Acme": pending}},
		"lower tier":      {[]string{`approve LEAD, X("not_in"=["prod"])`, `approve LEAD, CFO`}, map[string]jsonvalue.Code{"prod": pending, "PROD": ambiguous, "dev": pending}},
		"unsigned tier":   {[]string{`reject UNSIGNED, X("eq"="prod")`, `approve LEAD`}, map[string]jsonvalue.Code{"prod": pending, "prоd": ambiguous}},
		"allow list":      {[]string{`approve LEAD, X("eq"="INR")`, `reject ALWAYS`}, map[string]jsonvalue.Code{"INR": pending, "inr": rejected}},
		"negated reject":  {[]string{`reject X("neq"="INR")`, `approve LEAD`}, map[string]jsonvalue.Code{"INR": pending, "inr": rejected}},
		"no effect":       {[]string{`approve LEAD, X("neq"="a")`, `approve LEAD`}, map[string]jsonvalue.Code{"A": pending}},
		"reject path":     {[]string{`reject X("path_within"="/private")`, `approve LEAD`}, map[string]jsonvalue.Code{"/private//a": rejected, "/Private/a": ambiguous, "a": ambiguous, "/a": pending}},
		"approve command": {[]string{`approve LEAD, X("command_in"=["ls"])`, `reject ALWAYS`}, map[string]jsonvalue.Code{"ls -l": pending, "ls; rm x": rejected, "ls $(rm x)": ambiguous}},
		"decided without": {[]string{`reject X("eq"="no")`, `reject X("starts_with"="http"), X("url_within"="http://a.test")`, `approve LEAD`}, map[string]jsonvalue.Code{"no": rejected, "text": pending, "http:": ambiguous}},
	} {
		document, report := validator.CheckDocument(wire.KindPolicy, buildTextPolicy(t, c.rules...))
		require.Empty(t, report.Errors, name)
		for text, expected := range c.expected {
			request := buildRequest(jsonvalue.String(text))
			result := document.Policy.Evaluate(request, 0)
			require.Equal(t, expected, result.Code, "%s: %q", name, text)
			if expected == ambiguous {
				assert.Contains(t, result.Reason, "x (parameters.x)")
				assert.Equal(t, result, document.Policy.DryRun(request, engine.AllSignals), "%s: %q", name, text)
				assert.Empty(t, document.Policy.FindMissingSignal(engine.Input{Request: request}, ""))
			}
		}
	}
}

func TestVersion1NeitherFoldsNorParses(t *testing.T) {
	version1 := semantics.GetRules(1)
	document, err := validator.ReloadWithRules(version1, wire.KindPolicy, buildTextPolicy(t, `reject X("in"=["Shady GmbH"])`, `approve LEAD`))
	require.NoError(t, err)
	assert.Equal(t, wire.CodeApprovalRequired, document.Policy.Evaluate(buildRequest(jsonvalue.String("Shady GmbH ")), 0).Code)
	for operator, operand := range map[engine.Operator]string{engine.PathWithin: "/a", engine.URLWithin: "https://a.test", engine.CommandIn: "ls"} {
		_, err := validator.ReloadWithRules(version1, wire.KindPolicy, buildTextPolicy(t, fmt.Sprintf(`reject X(%q=%q)`, operator, operand)))
		assert.ErrorContains(t, err, "not an operator of semantics 1")
		condition := engine.Condition{Fact: "target", Operator: operator, Value: jsonvalue.String(operand)}
		_, err = engine.CompileGuardUnder(version1, engine.GuardSpec{Conditions: []engine.Condition{condition}})
		assert.ErrorContains(t, err, "not an operator of semantics 1")
		assert.ErrorContains(t, new(engine.Conditions).Add(condition, ""), "is supported only in policies and guards")
	}
}

func TestFoldingPlainASCIIAllocatesNothing(t *testing.T) {
	document, report := validator.CheckDocument(wire.KindPolicy, buildTextPolicy(t, `reject X("in"=["Shady GmbH", "/etc/passwd"])`, `reject X("starts_with"="/share/private/")`,
		`reject X("ends_with"=".exe")`, `approve LEAD, X("neq"="Other"), X("path_within"="/Share")`))
	require.Empty(t, report.Errors)
	request := buildRequest(jsonvalue.String("/Share/Drafts/Report.txt"))
	var result *engine.Result
	assert.Zero(t, testing.AllocsPerRun(100, func() { result = document.Policy.Evaluate(request, engine.AllSignals) }))
	assert.Equal(t, wire.CodeApproved, result.Code)

	guards := []*engine.Guard{compileTextGuard(t, 2, wire.GuardDeny, "eq", `"Shady"`), compileTextGuard(t, 2, wire.GuardDeny, "starts_with", `"/share/private/"`)}
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = engine.MatchGuards(guards, "bot", request) }))
}

func TestAPolicyFoldsALargeValueOnceForAllItsRules(t *testing.T) {
	rules := []string{`approve LEAD`}
	for i := range 1000 {
		rules = append(rules, fmt.Sprintf(`reject X("starts_with"="/private/%d/")`, i))
	}
	document, report := validator.CheckDocument(wire.KindPolicy, buildTextPolicy(t, rules...))
	require.Empty(t, report.Errors)
	startTime := time.Now()
	assert.Equal(t, wire.CodeApproved, document.Policy.Evaluate(buildRequest(jsonvalue.String(strings.Repeat("é", 1<<19))), engine.AllSignals).Code)
	assert.Less(t, time.Since(startTime), 20*time.Second, "folding once for each rule takes minutes")
}

func TestOversizedDecompositionIsDeniedWithoutFolding(t *testing.T) {
	document, _ := validator.CheckDocument(wire.KindPolicy, buildTextPolicy(t, `reject X("matches"="secret")`, `approve LEAD`))
	assert.Contains(t, document.Policy.Evaluate(buildRequest(jsonvalue.String(strings.Repeat("\ufdfa", 300_000))), 0).Reason, "NFKC")
	assert.Equal(t, wire.CodeApprovalRequired, document.Policy.Evaluate(buildRequest(jsonvalue.String(strings.Repeat("\ufdfa", 100))), 0).Code)
}
