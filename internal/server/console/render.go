package console

import (
	"embed"
	"encoding/json/v2"
	"html/template"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/parmana/parmana/approvals"
	"github.com/parmana/parmana/internal/render"
	"github.com/parmana/parmana/internal/render/terminal"
	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/validator/analysis"
	"github.com/parmana/parmana/wire"
)

//go:embed pages static
var embeddedFiles embed.FS

// page is the data of the layout template.
type page struct {
	Title string
	// Section identifies the current navigation item.
	Section string
	// AutoRefresh makes console.js poll for updates to the page.
	AutoRefresh bool
	// Body is the data that is specific to the page's template.
	Body any

	// writePage sets the remaining fields.
	BasePath     string
	AssetVersion string
	Site         approvals.RelyingParty
	User         *wire.Person
	Status       *wire.Status
	request      *requestContext
}

// HasRole reports whether the user has at least one of roles.
func (p page) HasRole(roles ...wire.Role) bool { return p.request.hasRole(roles...) }

// IsRecovering reports whether the session's passkey is a recovery key.
func (p page) IsRecovering() bool { return p.request.isRecovering() }

// proposalTable is the data of the "proposals" template.
type proposalTable struct {
	BasePath  string
	Proposals []wire.Proposal
}

// NewProposalTable returns the template data for a table of proposals.
func (p page) NewProposalTable(proposals []wire.Proposal) proposalTable {
	return proposalTable{BasePath: p.BasePath, Proposals: proposals}
}

var templateFunctions = template.FuncMap{
	"formatBudget":         render.FormatBudget,
	"formatChangedCount":   render.FormatChangedCount,
	"formatCount":          terminal.FormatCount,
	"formatExample":        func(example *analysis.Example) string { return string(example.Request.AppendJSON(nil)) },
	"formatInteger":        terminal.FormatInteger,
	"formatKey":            render.FormatKey,
	"formatList":           render.FormatList,
	"formatMissingSignal":  render.FormatMissingSignal,
	"formatOutcomeChange":  render.FormatOutcomeChange,
	"formatProvenance":     render.FormatProvenance,
	"formatResourceAmount": render.FormatResourceAmount,
	"formatRFC3339":        func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"formatSentence":       formatSentence,
	"formatSession":        render.FormatSession,
	"formatSignal":         render.FormatSignal,
	"formatTime":           terminal.FormatTime,
	"formatValue":          terminal.FormatAmount,
	"getCSSClass":          func(relation analysis.Relation) string { return strings.ReplaceAll(string(relation), " ", "-") },
	"indentJSON":           terminal.IndentJSON[jsonvalue.Value],
	"quoteIfNeeded":        terminal.QuoteIfNeeded,
	"shortenFingerprint":   approvals.ShortenFingerprint,
	"splitDiff":            splitDiff,
}

var getTemplates = sync.OnceValue(parseTemplates)

// parseTemplates returns one template set per file in pages/, because each page defines its own "main" template.
func parseTemplates() map[string]*template.Template {
	sharedTemplates := template.Must(template.New("").Funcs(templateFunctions).ParseFS(embeddedFiles, "pages/layout.html", "pages/partials.html"))
	templatesByPage := map[string]*template.Template{}
	entries, _ := embeddedFiles.ReadDir("pages")
	for _, entry := range entries {
		name := strings.TrimSuffix(entry.Name(), ".html")
		templatesByPage[name] = template.Must(template.Must(sharedTemplates.Clone()).ParseFS(embeddedFiles, "pages/"+entry.Name()))
	}
	return templatesByPage
}

// getAssetVersion returns a hash of the script and the stylesheet, which their URLs include for cache invalidation.
var getAssetVersion = sync.OnceValue(func() string {
	script, _ := embeddedFiles.ReadFile("static/console.js")
	stylesheet, _ := embeddedFiles.ReadFile("static/console.css")
	digest := jsonvalue.ComputeDigest(append(script, stylesheet...))
	return string(digest[len(digest)-12:])
})

func (rc *requestContext) showPage(templateName string, data page) error {
	return rc.writePage(http.StatusOK, templateName, data)
}

func (rc *requestContext) writePage(statusCode int, templateName string, data page) error {
	data.BasePath = rc.basePath
	data.AssetVersion = getAssetVersion()
	data.Site = rc.site
	data.request = rc
	if rc.user != nil {
		// The navigation requires the status. Without it the page is rendered as for an anonymous user.
		if status, err := rc.service.Governance.GetStatus(rc.r.Context(), rc.caller); err == nil {
			data.User = rc.user
			data.Status = status
		}
	}
	var html strings.Builder
	if err := getTemplates()[templateName].ExecuteTemplate(&html, "layout", data); err != nil {
		return err
	}
	rc.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	rc.w.WriteHeader(statusCode)
	// Invisible characters are escaped in the rendered page so that no template can omit the escaping.
	var escapedHTML strings.Builder
	for line := range strings.SplitSeq(html.String(), "\n") {
		escapedHTML.WriteString(terminal.EscapeInvisible(line) + "\n")
	}
	rc.writeBody([]byte(isolatePageStrings(escapedHTML.String())))
	return nil
}

// writeBody replaces the request's reservation, if it has one, with one that accounts for body until the client has
// read the response.
func (rc *requestContext) writeBody(body []byte) {
	response := rc.service.Memory.ReserveResponse(rc.caller.GetClient(), len(body))
	defer response.Release()
	rc.reservation.Release()
	_, _ = rc.w.Write(body) // A client that has disconnected can reload the page.
}

// scriptResponse is the JSON response to a request from console.js.
type scriptResponse struct {
	// Statement is the text to sign. CredentialIDs, if not empty, lists the passkeys that may sign it.
	Statement     string   `json:"statement,omitzero"`
	CredentialIDs []string `json:"credentials,omitempty"`
	// Message is displayed to the user, after navigation to NextPath if that is set.
	Message  string `json:"message,omitzero"`
	NextPath string `json:"next,omitzero"`
}

func (rc *requestContext) writeJSON(statusCode int, response scriptResponse) error {
	response.Message = isolateMessageStrings(response.Message)
	rc.w.Header().Set("Content-Type", "application/json")
	rc.w.WriteHeader(statusCode)
	body, err := json.Marshal(response)
	if err == nil {
		rc.writeBody(body)
	}
	return err
}

func (rc *requestContext) serveStaticFile() error {
	name := rc.r.PathValue("file")
	content, err := fs.ReadFile(embeddedFiles, "static/"+name)
	if err != nil {
		return wire.Problemf(wire.CodeNotFound, "there is no static file at this URL")
	}
	rc.w.Header().Set("Content-Type", mime.TypeByExtension(path.Ext(name)))
	rc.w.Header().Set("Cache-Control", "max-age=86400")
	_, err = rc.w.Write(content)
	return err
}

// capitalizedPrefixes are the message prefixes that formatSentence capitalizes. Any other first word may be
// a case-sensitive name.
var capitalizedPrefixes = []string{
	"a ", "an ", "the ", "this ", "there ", "no ", "nothing ", "nobody ", "your ", "it ", "its ", "only ", "request ",
	"proposal ", "another ", "choose ", "select ", "rule ", "cannot ", "give ", "write ",
}

// formatSentence converts an error message to a sentence, with an initial capital and final punctuation.
func formatSentence(text string) string {
	if slices.ContainsFunc(capitalizedPrefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) }) {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	if text == "" || strings.HasSuffix(text, ".") || strings.HasSuffix(text, "?") {
		return text
	}
	return text + "."
}

type diffLine struct{ Class, Text string }

// diffClasses maps the first byte of a line in a unified diff to its CSS class.
var diffClasses = map[byte]string{'+': "added", '-': "removed", '@': "hunk"}

// splitDiff returns the lines of a unified diff, without the file headers.
func splitDiff(diff string) []diffLine {
	const headerLineCount = 2
	var lines []diffLine
	for i, line := range strings.Split(strings.TrimSuffix(diff, "\n"), "\n") {
		if i >= headerLineCount {
			lines = append(lines, diffLine{Class: diffClasses[(line + " ")[0]], Text: line})
		}
	}
	return lines
}
