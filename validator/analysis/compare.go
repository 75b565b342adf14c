package analysis

import (
	"slices"

	"github.com/parmana/parmana/engine"
	"github.com/parmana/parmana/validator/analysis/internal/solver"
)

// Relation classifies a change to a policy or a guard.
type Relation string

// Values of Relation. Looser means that some request is newly approvable, or approvable with fewer signatures.
const (
	Same       Relation = "same"
	Looser     Relation = "looser"
	Stricter   Relation = "stricter"
	Both       Relation = "both"
	CannotTell Relation = "cannot tell"
)

// Comparison describes how the approvable requests of two policies, or the matches of two guards, differ.
type Comparison struct {
	Verdict Relation `json:"verdict"`
	// Notes lists the signals whose type, path or link has changed. Changes lists the consequences.
	Notes []string `json:"notes"`
	// Changes is ordered with Looser changes first.
	Changes []Change `json:"changes"`
}

// Change is one difference. Effect is Looser, Stricter or CannotTell. The more lenient policy approves Example.
type Change struct {
	Effect  Relation `json:"effect"`
	Text    string   `json:"text"`
	Example *Example `json:"example,omitzero"`
}

// ComparePolicies returns the effect of replacing oldPolicy with newPolicy. oldPolicy is nil for a new policy, and
// newPolicy is nil for a retired one. An action with no policy is denied.
func ComparePolicies(oldPolicy, newPolicy *engine.Policy) *Comparison {
	space := newInputSpace(oldPolicy, newPolicy)
	previousModel := space.buildModel(oldPolicy, nil)
	currentModel := space.buildModel(newPolicy, nil)
	looserDirection := &direction{inputSpace: space, effect: Looser, lenientModel: currentModel, strictModel: previousModel}
	stricterDirection := &direction{inputSpace: space, effect: Stricter, lenientModel: previousModel, strictModel: currentModel}
	looserDirection.compareAll()
	stricterDirection.compareAll()
	c := combineDirections(looserDirection, stricterDirection)
	if oldPolicy != nil && newPolicy != nil {
		c.Notes = listRedefinitions(oldPolicy, newPolicy)
	}
	return c
}

// combineDirections returns the verdict and the changes from looserDirection and stricterDirection.
func combineDirections(looserDirection, stricterDirection *direction) *Comparison {
	c := &Comparison{Verdict: Same, Changes: slices.Concat(looserDirection.changes, stricterDirection.changes)}
	switch {
	case len(looserDirection.changes) > 0 && len(stricterDirection.changes) > 0:
		c.Verdict = Both
	case len(looserDirection.changes) == 0 && looserDirection.incompleteReason != "", len(stricterDirection.changes) == 0 && stricterDirection.incompleteReason != "":
		c.Verdict = CannotTell
	case len(c.Changes) > 0:
		c.Verdict = c.Changes[0].Effect
	}
	for _, d := range []*direction{looserDirection, stricterDirection} {
		if d.incompleteReason != "" && len(d.changes) > 0 {
			c.Changes = append(c.Changes, Change{Effect: CannotTell, Text: "whether any other change is " + string(d.effect) + ": " + d.incompleteReason})
		} else if d.incompleteReason != "" {
			c.Changes = append(c.Changes, Change{Effect: CannotTell, Text: "whether any change is " + string(d.effect) + ": " + d.incompleteReason})
		}
	}
	return c
}

// Summary returns c.Verdict as an English sentence.
func (c *Comparison) Summary() string {
	if c.Verdict == CannotTell && c.Changes[0].Effect == Looser {
		return "The change is looser, and may also be stricter."
	}
	return map[Relation]string{
		Same:       "The same requests can be approved, with the same signatures.",
		Looser:     "More requests can be approved, or with weaker requirements.",
		Stricter:   "Fewer requests can be approved, or with stronger requirements.",
		Both:       "The change is looser in some respects and stricter in others.",
		CannotTell: "The change may be looser, so review the modified rules.",
	}[c.Verdict]
}

// direction finds the requests that the lenient policy permits and the strict policy does not. effect is Looser if the
// lenient policy is the new one.
type direction struct {
	*inputSpace
	effect                    Relation
	lenientModel, strictModel *model
	commonDomain              *solver.Formula
	changes                   []Change
	// incompleteReason is set if changes may be incomplete, and states the cause.
	incompleteReason string
}

func (d *direction) compareAll() {
	if d.lenientModel.policy == nil {
		return
	}
	d.commonDomain = d.translateCommonDomain()
	checks := []func(){d.compareActions, d.compareProvenance, d.compareLimits, d.compareRequests, d.compareSigners, d.compareApprovalSpecs, d.compareControls}
	if d.strictModel.policy == nil {
		checks = checks[:1]
	}
	for _, check := range checks {
		d.resetStepBudget()
		check()
	}
}

// selectByEffect returns looserValue or stricterValue, according to d.effect.
func selectByEffect[T any](d *direction, looserValue, stricterValue T) T {
	if d.effect == Looser {
		return looserValue
	}
	return stricterValue
}

// reportChange appends a change, unless one with the same text exists.
func (d *direction) reportChange(text string, example *Example) {
	if !slices.ContainsFunc(d.changes, func(c Change) bool { return c.Text == text }) {
		d.changes = append(d.changes, Change{Effect: d.effect, Text: text, Example: example})
	}
}
