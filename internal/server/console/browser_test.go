package console_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
)

var screenshotDirectory = flag.String("screenshots", "", "save a screenshot of each page, at phone and desktop width, in this `directory`")

// browser is a Chromium instance with a virtual authenticator that performs user verification.
type browser struct {
	t               *testing.T
	ctx             context.Context
	baseURL         string
	authenticatorID webauthn.AuthenticatorID
}

func newBrowser(t *testing.T, baseURL string) *browser {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testserver.RequireProgram(t, "chromium")), chromedp.NoSandbox, chromedp.Flag("no-proxy-server", true), chromedp.Flag("ignore-certificate-errors", true),
		chromedp.Flag("host-resolver-rules", "MAP parmana.example.com 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &browser{t: t, ctx: ctx, baseURL: baseURL}
	b.runActions(chromedp.EmulateViewport(1280, 800))
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("the script failed: %s", e.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			assert.NotContains(t, e.Entry.Text, "Content Security Policy")
		}
	}))
	_, err := chromedp.Call(ctx, webauthn.Enable, webauthn.EnableParams{})
	require.NoError(t, err)
	addedAuthenticator, err := chromedp.Call(ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{Options: &webauthn.VirtualAuthenticatorOptions{
		Protocol: webauthn.AuthenticatorProtocolCtap2, Transport: webauthn.AuthenticatorTransportInternal,
		HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
	}})
	require.NoError(t, err)
	b.authenticatorID = addedAuthenticator.AuthenticatorID
	return b
}

func (b *browser) runActions(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

func (b *browser) openPage(path string) {
	b.t.Helper()
	b.runActions(chromedp.Navigate(b.baseURL + path))
}

func (b *browser) clickElement(selector string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf("document.readyState == 'complete' && !!document.querySelector(%q)", selector))
	b.runActions(chromedp.Click(chromedp.CSS(selector)))
}

func (b *browser) typeText(selector, text string) {
	b.t.Helper()
	b.runActions(chromedp.SendKeys(chromedp.CSS(selector), text))
}

func (b *browser) evaluateScript(expression string) string {
	result, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")")) // Evaluation fails during navigation.
	return result
}

func (b *browser) waitUntil(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); b.evaluateScript(expression) != "true"; time.Sleep(30 * time.Millisecond) {
		require.True(b.t, time.Now().Before(deadline), "timed out waiting for %s\nPage text:\n%s", expression, b.evaluateScript("document.body.innerText"))
	}
}

// waitForText waits until the page contains each of texts.
func (b *browser) waitForText(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.waitUntil(fmt.Sprintf("document.readyState == 'complete' && document.body.innerText.includes(%q)", text))
	}
}

// createPasskey creates a passkey for name and returns its public key. The result page stays open.
func (b *browser) createPasskey(name string) string {
	b.t.Helper()
	b.openPage("/enrol")
	b.typeText("#name", name)
	b.clickElement("#create")
	b.waitForText("Your passkey is created")
	return b.evaluateScript("document.getElementById('passkey').value")
}

// signIn submits the login page, which must be open.
func (b *browser) signIn() {
	b.t.Helper()
	b.clickElement("#sign-in")
	b.waitForText("Sign out")
}

// checkLayout asserts that the page has no horizontal overflow at phone and desktop width, and that every
// control has a label. name identifies the page in failure messages and screenshots.
func (b *browser) checkLayout(name string) {
	b.t.Helper()
	assert.Empty(b.t, b.evaluateScript(`[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter(c => !c.labels.length && !c.ariaLabel).map(c => c.name)`), name)
	for _, viewport := range []struct {
		name, scheme  string
		width, height int64
	}{
		{name: "phone", scheme: "dark", width: 375, height: 740},
		{name: "desktop", scheme: "light", width: 1280, height: 800},
	} {
		b.runActions(chromedp.EmulateViewport(viewport.width, viewport.height))
		assert.Equal(b.t, "true", b.evaluateScript("document.documentElement.scrollWidth <= innerWidth"), "%s is wider than a %s", name, viewport.name)
		if *screenshotDirectory == "" {
			continue
		}
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: viewport.scheme}}})
		require.NoError(b.t, err)
		screenshot, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshotDirectory, strings.Join([]string{name, viewport.name}, "-")+".png"), screenshot, 0o600))
	}
}
