package redistest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Proxy is a faulty link to a server. It ends with its test.
type Proxy struct {
	Cut         atomic.Bool  // while set, nothing passes, and a connection that lost data stays dead
	LoseReplies atomic.Int32 // how many of the next replies are lost, with their connections

	tb       testing.TB
	listener net.Listener
	delay    time.Duration
}

// NewProxy returns a link that adds delay to each round trip with the server
// that dial reaches.
func NewProxy(tb testing.TB, dial func() (net.Conn, error), delay time.Duration) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	p := &Proxy{tb: tb, listener: listener, delay: delay}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := dial()
			if err != nil {
				near.Close()
				continue
			}
			hangUp := func() { near.Close(); far.Close() }
			context.AfterFunc(ctx, hangUp)
			wg.Go(func() { p.pass(far, near, false); hangUp() })
			wg.Go(func() { p.pass(near, far, true); hangUp() })
		}
	})
	tb.Cleanup(func() {
		listener.Close()
		cancel()
		wg.Wait()
	})
	return p
}

// Proxy returns a link to the server that adds delay to each round trip.
func (s *Server) Proxy(delay time.Duration) *Proxy {
	return NewProxy(s.tb, func() (net.Conn, error) { return net.Dial("unix", s.Socket) }, delay)
}

// Client returns a client with default options, which is closed with the test.
func (p *Proxy) Client() *redis.Client {
	return closeLater(p.tb, redis.NewClient(&redis.Options{Addr: p.listener.Addr().String()}))
}

func (p *Proxy) pass(to, from net.Conn, replies bool) {
	buf, dead := make([]byte, 1<<20), false
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if replies {
			if left := p.LoseReplies.Load(); left > 0 && p.LoseReplies.CompareAndSwap(left, left-1) {
				return
			}
			time.Sleep(p.delay)
		}
		if dead = dead || p.Cut.Load(); dead {
			continue
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
