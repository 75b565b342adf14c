package console

import (
	"slices"
	"strings"

	"golang.org/x/net/html"

	"github.com/parmana/parmana/internal/render/terminal"
)

// plainTextElements cannot have child elements.
var plainTextElements = []string{"title", "textarea", "option"}

// isolatePageStrings wraps every quoted right-to-left string in the text of pageHTML in a bdi element, so
// that the browser cannot reorder adjacent strings. It runs on the rendered page so that no template can omit it.
// An element with a dir attribute contains one unquoted string, such as a reason, and is left unchanged.
func isolatePageStrings(pageHTML string) string {
	if !terminal.HasRightToLeft(pageHTML) {
		return pageHTML
	}
	var isolatedText strings.Builder
	tokenizer := html.NewTokenizer(strings.NewReader(pageHTML))
	skipText := false
	for tokenizer.Next() != html.ErrorToken {
		source := string(tokenizer.Raw())
		token := tokenizer.Token()
		if token.Type == html.TextToken && !skipText {
			source = terminal.IsolateStrings(token.Data, "<bdi>", "</bdi>", html.EscapeString)
		}
		isolatedText.WriteString(source)
		hasDirection := slices.ContainsFunc(token.Attr, func(attribute html.Attribute) bool { return attribute.Key == "dir" })
		skipText = token.Type == html.StartTagToken && (hasDirection || slices.Contains(plainTextElements, token.Data))
	}
	return isolatedText.String()
}

// isolateMessageStrings is isolatePageStrings for plain text, using Unicode's isolate characters.
func isolateMessageStrings(message string) string {
	const firstStrongIsolate, popDirectionalIsolate = "\u2068", "\u2069"
	return terminal.IsolateStrings(message, firstStrongIsolate, popDirectionalIsolate, terminal.EscapeInvisible)
}
