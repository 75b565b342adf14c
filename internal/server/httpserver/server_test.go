package httpserver

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipeListener provides in-memory connections, so that timeouts run on synctest's fake clock.
type pipeListener struct {
	connections  chan net.Conn
	closeContext context.Context
	cancel       context.CancelFunc
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case connection := <-l.connections:
		return connection, nil
	case <-l.closeContext.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.cancel(); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l *pipeListener) dialConnection(context.Context, string, string) (net.Conn, error) {
	clientEnd, serverEnd := net.Pipe()
	l.connections <- serverEnd
	return clientEnd, nil
}

type fixture struct {
	t        *testing.T
	server   *Server
	listener *pipeListener
	client   *http.Client
	baseURL  string
	log      bytes.Buffer
}

// runWithEachProtocol runs test against a server for handler, over HTTP/1.1 and over HTTP/2 with TLS.
func runWithEachProtocol(t *testing.T, test func(t *testing.T, startServer func(http.HandlerFunc) *fixture)) {
	t.Helper()
	certificateSource := httptest.NewUnstartedServer(nil)
	certificateSource.EnableHTTP2 = true
	certificateSource.StartTLS()
	certificateSource.Close()
	for protocol, scheme := range map[string]string{"HTTP1": "http", "HTTP2": "https"} {
		t.Run(protocol, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(handler http.HandlerFunc) *fixture {
					f := &fixture{t: t, baseURL: scheme + "://example.com", listener: &pipeListener{connections: make(chan net.Conn)}}
					f.listener.closeContext, f.listener.cancel = context.WithCancel(t.Context())
					f.server = New(handler, slog.New(slog.NewTextHandler(&f.log, nil)))
					clientTLS := certificateSource.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
					f.client = &http.Client{Transport: &http.Transport{DialContext: f.listener.dialConnection, TLSClientConfig: clientTLS, ForceAttemptHTTP2: true}}
					var listener net.Listener = f.listener
					if scheme == "https" {
						listener = tls.NewListener(listener, certificateSource.TLS)
					}
					go func() { _ = f.server.Serve(listener) }()
					t.Cleanup(func() {
						_ = f.server.httpServer.Close()
						time.Sleep(time.Hour) // Runs the remaining timers of both ends.
					})
					return f
				})
			})
		})
	}
}

func (f *fixture) sendRequest(ctx context.Context, path string, header http.Header, body io.Reader) (status int, responseBody string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.baseURL+path, body)
	require.NoError(f.t, err)
	request.Header = header.Clone()
	response, err := f.client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	assert.Equal(f.t, request.URL.Scheme == "https", response.ProtoMajor == 2)
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

func TestTimeoutsDoNotLimitASlowHandler(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		f := startServer(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			for range 2 {
				time.Sleep(10 * time.Minute)
				assert.NoError(t, r.Context().Err())
				_, _ = w.Write(body)
				assert.NoError(t, http.NewResponseController(w).Flush())
			}
		})
		_, body, err := f.sendRequest(t.Context(), "/", nil, strings.NewReader("ab"))
		require.NoError(t, err)
		assert.Equal(t, "abab", body)
	})
}

func TestDisconnectCancelsOnlyTheCancelableContext(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		detachedError := make(chan error)
		f := startServer(DetachContext(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-GetCancelableContext(r).Done()
			detachedError <- r.Context().Err()
		})).ServeHTTP)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err := f.sendRequest(ctx, "/", nil, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, <-detachedError)
	})
}

func TestStalledBodyTimesOutAfterOneMinute(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		bodyReader, bodyWriter := io.Pipe()
		startTime := time.Now()
		var elapsedNanoseconds atomic.Int64
		f := startServer(func(_ http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			assert.Error(t, err)
			elapsedNanoseconds.Store(int64(time.Since(startTime)))
			bodyWriter.CloseWithError(err)
		})
		_, _, _ = f.sendRequest(t.Context(), "/", nil, io.MultiReader(strings.NewReader("a"), bodyReader))
		assert.Equal(t, time.Minute, time.Duration(elapsedNanoseconds.Load()))
	})
}

func TestConnectionWithoutRequestIsClosedAfterTenSeconds(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		connection, _ := startServer(http.NotFound).listener.dialConnection(t.Context(), "", "")
		startTime := time.Now()
		_, _ = io.Copy(io.Discard, connection)
		assert.Equal(t, 10*time.Second, time.Since(startTime))
	})
}

func TestHeadersAreLimitedTo16KiB(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		f := startServer(func(http.ResponseWriter, *http.Request) {})
		for byteCount, expectedStatus := range map[int]int{16<<10 - 200: 200, 16 << 10: 431} {
			status, _, err := f.sendRequest(t.Context(), "/", http.Header{"X": {strings.Repeat("x", byteCount)}}, nil)
			require.NoError(t, err)
			assert.Equal(t, expectedStatus, status)
		}
	})
}

func TestPanicIsLoggedAndFailsOnlyItsRequest(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		f := startServer(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/partial" {
				_, _ = io.WriteString(w, "partial")
			}
			panic("test panic")
		})
		_, _, err := f.sendRequest(t.Context(), "/partial", nil, nil)
		require.Error(t, err)
		status, _, err := f.sendRequest(t.Context(), "/", nil, nil)
		require.NoError(t, err)
		assert.Equal(t, http.StatusInternalServerError, status)
		assert.Equal(t, 2, strings.Count(f.log.String(), `level=ERROR msg="a handler panicked" cause="test panic"`))
	})
}

func TestShutdownWaitsForRequestsButNotForUnusedConnections(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		f := startServer(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })
		_, _ = f.listener.dialConnection(t.Context(), "", "")
		go func() {
			status, _, err := f.sendRequest(t.Context(), "/", nil, nil)
			assert.NoError(t, err)
			assert.Equal(t, http.StatusOK, status)
		}()
		synctest.Wait()
		startTime := time.Now()
		require.NoError(t, f.server.Shutdown(t.Context()))
		assert.WithinRange(t, time.Now(), startTime.Add(time.Second), startTime.Add(4*time.Second))
	})
}

func TestActiveRequestsAreLimitedAcrossStreams(t *testing.T) {
	runWithEachProtocol(t, func(t *testing.T, startServer func(http.HandlerFunc) *fixture) {
		unblockSignal := make(chan struct{})
		f := startServer(func(http.ResponseWriter, *http.Request) { <-unblockSignal })
		f.server.activeRequestCount.Store(maxConnections - 1)
		go func() { _, _, _ = f.sendRequest(t.Context(), "/", http.Header{}, nil) }()
		synctest.Wait()
		status, _, err := f.sendRequest(t.Context(), "/", http.Header{}, nil)
		require.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, status)

		close(unblockSignal)
		synctest.Wait()
		status, _, err = f.sendRequest(t.Context(), "/", http.Header{}, nil)
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, status)
	})
}
