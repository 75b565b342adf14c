package console

import (
	"html/template"
	"strings"
	"sync"
	"time"

	"github.com/parmana/parmana/client/admin"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/statemachine"
	"github.com/parmana/parmana/validator"
	"github.com/parmana/parmana/wire"
)

// changeAnalysis contains the HTML fragments that describe a change. They are rendered once and cached,
// because rendering is slow for a large policy.
type changeAnalysis struct {
	Verdict, Warnings, Explanation, Diff template.HTML
	UnmetRequirements                    []string
	KeyAddition                          *render.KeyAddition
	// CanBacktest is true if the change can be evaluated against recorded decisions.
	CanBacktest bool
}

func analyzeChange(draft admin.Draft, state *statemachine.State, now time.Time) (*changeAnalysis, error) {
	listDocuments := func(kind wire.DocumentKind) ([]*validator.LoadedDocument, error) {
		var documents []*validator.LoadedDocument
		for _, record := range state.ListDocuments(kind) {
			documents = append(documents, state.GetLoadedDocument(kind, record.Name))
		}
		return documents, nil
	}
	change, err := render.DescribeChange(draft, listDocuments, now)
	if err != nil {
		return nil, err
	}
	result := &changeAnalysis{UnmetRequirements: change.UnmetRequirements, KeyAddition: change.KeyAddition, CanBacktest: change.Diff != nil}
	fragments := map[string]*template.HTML{"verdict": &result.Verdict, "warnings": &result.Warnings, "explanation": &result.Explanation, "diff": &result.Diff}
	for templateName, fragment := range fragments {
		var html strings.Builder
		if err := getTemplates()["partials"].ExecuteTemplate(&html, templateName, change); err != nil {
			return nil, err
		}
		*fragment = template.HTML(html.String()) // html/template has escaped every value.
	}
	return result, nil
}

// analysisCache memoizes analyzeChange, which takes seconds for a large policy.
type analysisCache struct {
	mutex   sync.Mutex
	entries map[cacheKey]*cacheEntry
	// policyMutex serializes the analyses of policies.
	policyMutex sync.Mutex
}

// cacheKey includes the state's revision, because an analysis depends on the other active documents.
type cacheKey struct {
	change   wire.Change
	revision int64
}

type cacheEntry struct {
	// done is closed once analysis and err are set.
	done     chan struct{}
	analysis *changeAnalysis
	err      error
}

const (
	maxCacheEntries = 32
	// pageAnalysisTimeout is how long a page waits for an analysis. After the timeout, the page is sent
	// without the analysis and polls for it.
	pageAnalysisTimeout = 50 * time.Millisecond
)

// getOrStartAnalysis returns the entry for change, and starts the analysis of draft on a cache miss.
func (c *analysisCache) getOrStartAnalysis(change wire.Change, draft admin.Draft, state *statemachine.State, now time.Time) *cacheEntry {
	key := cacheKey{change: change, revision: state.Revision}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if entry := c.entries[key]; entry != nil {
		return entry
	}
	if c.entries == nil || len(c.entries) >= maxCacheEntries {
		c.entries = map[cacheKey]*cacheEntry{}
	}
	entry := &cacheEntry{done: make(chan struct{})}
	c.entries[key] = entry
	go func() {
		defer close(entry.done)
		if draft.Kind == wire.KindPolicy {
			c.policyMutex.Lock()
			defer c.policyMutex.Unlock()
		}
		entry.analysis, entry.err = analyzeChange(draft, state, now)
	}()
	return entry
}

// waitForAnalysis returns the analysis of change, or nil if it is not ready within timeout.
func (rc *requestContext) waitForAnalysis(change wire.Change, draft admin.Draft, timeout time.Duration) (*changeAnalysis, error) {
	state, err := rc.service.Governance.GetSnapshot(rc.r.Context(), rc.caller, draft.Kind)
	if err != nil {
		return nil, err
	}
	entry := rc.analyses.getOrStartAnalysis(change, draft, state, rc.service.Now())
	select {
	case <-entry.done:
		return entry.analysis, entry.err
	case <-time.After(timeout):
		return nil, nil
	}
}
