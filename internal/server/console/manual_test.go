package console_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/parmana/parmana/internal/testutil/testserver"
	"github.com/parmana/parmana/wire"
)

func startProcess(t *testing.T, command *exec.Cmd) {
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Signal(os.Interrupt)
		assert.NoError(t, command.Wait())
	})
}

// The test runs the Caddyfile from docs/console.md, on an unused port and with a self-signed certificate.
func TestDocumentedCaddyfileServesConsoleOverHTTPS(t *testing.T) {
	t.Parallel()
	caddyPath := testserver.RequireProgram(t, "caddy")
	d := testserver.Start(t)
	directory := t.TempDir()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	d.PublicURL = "https://parmana.example.com:" + port
	d.Restart()

	manual, err := os.ReadFile(filepath.Join(testserver.GetModuleRoot(), "docs", "console.md"))
	require.NoError(t, err)
	siteConfig := regexp.MustCompile(`(?s)parmana\.example\.com \{.*?\}`).FindString(string(manual))
	siteConfig = strings.NewReplacer(".com {", ".com:"+port+" {\nbind 127.0.0.1", "127.0.0.1:8750", strings.TrimPrefix(d.URL, "http://")).Replace(siteConfig)
	options := "{\nadmin off\nlocal_certs\nskip_install_trust\nauto_https disable_redirects\n}\n"
	require.NoError(t, os.WriteFile(filepath.Join(directory, "Caddyfile"), []byte(options+siteConfig+"\n"), 0o600))
	proxyCommand := exec.Command(caddyPath, "run") //nolint:noctx // startProcess stops the process.
	proxyCommand.Dir = directory
	proxyCommand.Env = []string{"HOME=" + directory}
	startProcess(t, proxyCommand)
	require.Eventually(t, func() bool {
		certificatePaths, _ := filepath.Glob(filepath.Join(directory, ".local/share/caddy/certificates/*/*/*.json"))
		return len(certificatePaths) > 0
	}, 30*time.Second, 50*time.Millisecond)
	time.Sleep(200 * time.Millisecond)

	kiran := newSignedInBrowser(t, d, "kiran", wire.Approver)
	request := testserver.NewExpenseRequest(t)
	kiran.openPage("/requests/" + d.SubmitPending(request).String())
	kiran.clickElement("#approve")
	kiran.waitForText("Approved C-1042")
	d.RequireStatus("200 approved", d.RequestDecision(request))
}

func TestInteractiveDemoEnrollsPasskeyAndApprovesRequests(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "chromium")
	demoCommand := exec.Command(filepath.Join(testserver.BuildBinaries(t), "parmanad"), "demo", "--keep") //nolint:noctx // startProcess stops the process.
	demoCommand.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
	stdin, err := demoCommand.StdinPipe()
	require.NoError(t, err)
	stdout, err := demoCommand.StdoutPipe()
	require.NoError(t, err)
	startProcess(t, demoCommand)
	defer time.AfterFunc(2*time.Minute, func() { _ = demoCommand.Process.Kill() }).Stop()
	lines := bufio.NewScanner(stdout)
	waitForOutput := func(pattern string) string {
		for lines.Scan() {
			if match := regexp.MustCompile(pattern).FindStringSubmatch(lines.Text()); match != nil {
				return match[len(match)-1]
			}
		}
		require.Fail(t, "the demo output has no line that matches "+pattern)
		return ""
	}
	waitForOutput(`PARMANA_TOKEN=pmn_`)
	user := newBrowser(t, waitForOutput(`Open (http://localhost:\d+)/enrol`))
	_, _ = io.WriteString(stdin, "nonsense\n")
	waitForOutput("a passkey line must have five fields")
	_, _ = fmt.Fprintf(stdin, " %s\r\n", user.createPasskey("you"))
	waitForOutput("controller checks your fingerprint, " + user.evaluateScript("document.getElementById('fingerprint').textContent"))
	waitForOutput("Sign in at")

	// The daemon's IP address redirects to localhost, the origin of the passkey.
	user.baseURL = strings.Replace(user.baseURL, "localhost", "127.0.0.1", 1)
	user.openPage("/")
	user.waitUntil("location.hostname == 'localhost'")
	user.signIn()
	user.clickElement("#tick-all")
	user.waitForText("Likely duplicate", "Approve 3 requests")
	user.clickElement("#approve")
	waitForOutput(`The agent has a permit for C-105\d`)
}
