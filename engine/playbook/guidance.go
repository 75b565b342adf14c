package playbook

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/parmana/parmana/internal/text/fold"
	"github.com/parmana/parmana/internal/text/ucd"
	"github.com/parmana/parmana/wire"
)

// BuildGuidance renders the latest turn of session. messages are used only to rank the canned responses.
func (p *Playbook) BuildGuidance(session *ConversationState, messages []wire.Message) *wire.Guidance {
	resolution := &session.Resolution
	g := &wire.Guidance{
		Playbook: p.Ref, Effort: resolution.Effort, Models: p.GetModels(resolution.Effort), Labels: resolution.Labels, ReviewKinds: resolution.Reviews,
		DegradedReason: session.Verdicts.DegradedReason, MatchedRules: make([]wire.MatchedRule, 0, len(resolution.AppliedRuleIDs)),
	}
	matchFlags := p.markRules(resolution.AppliedRuleIDs)
	activeRules := make([]*rule, 0, len(resolution.AppliedRuleIDs))
	overriderIDs := p.findOverrides(matchFlags)
	for i := range p.rules {
		if !matchFlags[i] {
			continue
		}
		r := &p.rules[i]
		matchedRule := r.matchedRule
		matchedRule.OverriddenBy = overriderIDs[i]
		if matchedRule.OverriddenBy == "" {
			activeRules = append(activeRules, r)
			g.Tools = append(g.Tools, r.Tools...)
		}
		g.MatchedRules = append(g.MatchedRules, matchedRule)
	}
	g.Tools = sortUnique(g.Tools)
	g.CannedResponses = rankCannedResponses(activeRules, messages)
	g.Prompt = buildPrompt(g)
	return g
}

// rankCannedResponses sorts the canned responses of rules by the highest similarity between one of their
// examples and the latest user message.
func rankCannedResponses(rules []*rule, messages []wire.Message) (rankedResponses []wire.CannedResponse) {
	type scored struct {
		wire.CannedResponse
		similarity float64
	}
	var candidates []scored
	var messageWords wordSet
	for _, r := range rules {
		for i, cannedResponse := range r.CannedResponses {
			if messageWords == nil {
				messageWords = collectWords(getLatestUserText(messages))
			}
			candidate := scored{RuleID: r.ID, Template: cannedResponse.Template, Note: cannedResponse.Note}
			for _, example := range r.exampleWords[i] {
				candidate.similarity = max(candidate.similarity, example.computeSimilarity(messageWords))
			}
			candidates = append(candidates, candidate)
		}
	}
	slices.SortStableFunc(candidates, func(a, b scored) int { return cmp.Compare(b.similarity, a.similarity) })
	for _, candidate := range candidates {
		rankedResponses = append(rankedResponses, candidate.CannedResponse)
	}
	return rankedResponses
}

type wordSet map[string]bool

func collectWords(text string) wordSet {
	words := wordSet{}
	for word := range strings.FieldsFuncSeq(fold.FoldCase(text), func(r rune) bool { return !ucd.IsWordCharacter(r) }) {
		words[word] = true
	}
	return words
}

// computeSimilarity returns the cosine similarity of the word sets w and otherWords.
func (w wordSet) computeSimilarity(otherWords wordSet) float64 {
	sharedCount := 0.0
	for word := range w {
		if otherWords[word] {
			sharedCount++
		}
	}
	return sharedCount / math.Sqrt(float64(max(1, len(w)*len(otherWords))))
}

func buildPrompt(g *wire.Guidance) string {
	const title = "## Guidance for this turn\n"
	var text strings.Builder
	byteCount := 0
	for _, r := range g.MatchedRules {
		byteCount += len("- : \n") + len(r.Title) + len(r.Content)
	}
	text.Grow(byteCount + 256)
	text.WriteString(title)
	writeStrings := func(parts ...string) {
		for _, part := range parts {
			text.WriteString(part)
		}
	}
	writeSection := func(heading string, isIncluded func(*wire.MatchedRule) bool) {
		for i := range g.MatchedRules {
			if r := &g.MatchedRules[i]; r.Content != "" && isIncluded(r) {
				writeStrings(heading, "- ", r.Title, ": ", r.Content, "\n")
				heading = ""
			}
		}
	}
	writeSection("\nFollow these guidelines:\n", func(r *wire.MatchedRule) bool { return r.OverriddenBy == "" && r.Weight != WeightLow })
	writeSection("\nIf relevant, also consider:\n", func(r *wire.MatchedRule) bool { return r.OverriddenBy == "" && r.Weight == WeightLow })
	writeSection("\nThese guidelines are overridden for this turn, so do not follow them now:\n", func(r *wire.MatchedRule) bool { return r.OverriddenBy != "" })
	heading := "\nIf one of these approved responses applies, use its wording, and fill in any {{placeholder}}:\n"
	for _, cannedResponse := range g.CannedResponses {
		writeStrings(heading, `- "`, cannedResponse.Template, `"`)
		if cannedResponse.Note != "" {
			writeStrings(" (", cannedResponse.Note, ")")
		}
		writeStrings("\n")
		heading = ""
	}
	if g.DegradedReason != "" {
		writeStrings("\nSome guidance could not be evaluated for this turn. Be careful, and promise nothing.\n")
	}
	writeSection("\nBefore you answer, remember above all:\n", func(r *wire.MatchedRule) bool { return r.OverriddenBy == "" && r.Weight == WeightHigh })
	if text.Len() == len(title) {
		return ""
	}
	return text.String()
}
