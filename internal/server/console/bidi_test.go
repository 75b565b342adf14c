package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

// visualOrderScript returns the given words, which each occur in one element, sorted by their rendered position.
const visualOrderScript = `((words) => {
	for (const details of document.querySelectorAll("details:not(#declining)")) details.open = true;
	const container = [...document.querySelectorAll("main *")].findLast((element) => words.every((word) => element.textContent.includes(word)));
	const rectangles = new Map();
	const walker = document.createTreeWalker(container, NodeFilter.SHOW_TEXT);
	while (walker.nextNode()) for (const word of words) {
		const offset = walker.currentNode.data.indexOf(word);
		if (offset < 0 || rectangles.has(word)) continue;
		const range = new Range();
		range.setStart(walker.currentNode, offset);
		range.setEnd(walker.currentNode, offset + word.length);
		rectangles.set(word, range.getBoundingClientRect());
	}
	const compare = (a, b) => (Math.abs(a.top - b.top) > a.height / 2 ? a.top - b.top : a.left - b.left);
	return words.toSorted((a, b) => compare(rectangles.get(a), rectangles.get(b))).join(" ");
})(%q.split(" "))`

// assertVisualOrder asserts that the page renders words from left to right, or on later lines.
func (b *browser) assertVisualOrder(words ...string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf("document.readyState == 'complete' && document.body.textContent.includes(%q)", words[0]))
	expected := strings.Join(words, " ")
	assert.Equal(b.t, expected, b.evaluateScript(fmt.Sprintf(visualOrderScript, expected)), b.evaluateScript("location.pathname"))
}

func TestRightToLeftStringOrderIsPreservedOnEveryPage(t *testing.T) {
	t.Parallel()
	d := testserver.Start(t)
	kiran := newSignedInBrowser(t, d, "kiran", wire.BuiltInRoles...)
	request := testserver.NewExpenseRequest(t, "C-1042", "תיק", `"memo"`, `"move": {"fromTo": ["דוד", "משה"]}, "nested": [{"מפתח": {"فرع": ["ערך", 71, 82]}}],
		"digits": ["١١", "٢٢"], "firm": "<i>אלפא בע\"מ גמא", "שם": "לאה", "memo"`)
	pending := d.RequireStatus("428 approval_required", d.RequestDecision(request))
	requestPath := "/requests/" + pending.Body.Get("pending").Get("id").Text()
	for name, path := range map[string]string{"inbox": "/inbox", "request": requestPath, "entry": fmt.Sprint("/trail/", pending.GetEntryIndex())} {
		kiran.openPage(path)
		kiran.assertVisualOrder("דוד", "משה")
		kiran.assertVisualOrder("מפתח", "فرع", "ערך", "71", "82")
		kiran.assertVisualOrder("١١", "٢٢")
		kiran.assertVisualOrder("שם", "לאה")
		kiran.waitForText("<i>")
		kiran.checkLayout("bidi-" + name)
	}

	// Within one string, with or without quotation marks, the words still read from right to left.
	d.RequireStatus("200", d.SignAndSubmit("ravi", testserver.NewDecline(request, d.SubmitPending(request), `ראשון "שני" שלישי`)))
	kiran.openPage(requestPath)
	kiran.assertVisualOrder("גמא", "אלפא")
	kiran.assertVisualOrder("שלישי", "שני", "ראשון")

	d.RequireStatus("403 rule_rejected", d.RequestDecision(testserver.NewExpenseRequest(t, "4800", "735", "INR", "שקל")))
	kiran.openPage("/trail")
	kiran.assertVisualOrder("735", "שקל")

	policy := testserver.LoadPolicy(t, "expense-reimbursement", `"policyVersion": "1.0.0"`, `"policyVersion": "1.1.0"`,
		`"signalsSchema": {`, `"signalsSchema": {"עובד": "string",`, `"unboundSignalReasons": {`, `"unboundSignalReasons": {"עובד": "סיבה",`,
		`"rules": [`, `"rules": [{"id": "listed", "condition": {"fact": "עובד", "operator": "in", "value": ["דוד", "משה"]}, "outcome": {"action": "reject", "reason": "Listed."}},`)
	proposal := d.ProposeDocument("asha", wire.KindPolicy, policy)
	d.RequireStatus("200", proposal.Response)
	kiran.openPage("/proposals/" + proposal.ID.String())
	kiran.assertVisualOrder("עובד", "סיבה")
	kiran.evaluateScript(`document.querySelector("pre.diff").remove()`)
	kiran.assertVisualOrder("עובד", "דוד", "משה")
	kiran.checkLayout("bidi-proposal")

	person := d.NewPerson("lata", []wire.Role{wire.Approver}, "lata")
	person.Aliases = []string{"דוד", "משה"}
	d.ProposeAndApprove(wire.KindPerson, testserver.EncodeJSON(t, person))
	kiran.openPage("/documents/person")
	kiran.assertVisualOrder("דוד", "משה")
}
