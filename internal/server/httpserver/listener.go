package httpserver

import (
	"io"
	"net"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 16_384
	drainTimeout   = 500 * time.Millisecond
)

// Listen listens on a TCP address. While maxConnections are open, further ones stay in the accept queue.
func Listen(address *net.TCPAddr) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, err
	}
	return netutil.LimitListener(drainingListener{listener}, maxConnections), nil
}

type drainingListener struct{ *net.TCPListener }

func (l drainingListener) Accept() (net.Conn, error) {
	connection, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return drainingConnection{connection}, nil
}

// drainingConnection discards input for up to drainTimeout before it closes. Closing a socket that has
// unread input sends a TCP reset, which can make the client lose the error response.
type drainingConnection struct{ *net.TCPConn }

func (c drainingConnection) Close() error {
	if c.CloseWrite() != nil {
		return c.TCPConn.Close()
	}
	// A read deadline would not work, because net/http resets the deadlines of a connection that it serves.
	time.AfterFunc(drainTimeout, func() { _ = c.TCPConn.Close() })
	go func() {
		_, _ = io.Copy(io.Discard, c.TCPConn)
		_ = c.TCPConn.Close()
	}()
	return nil
}
