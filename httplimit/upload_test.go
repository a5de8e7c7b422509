package httplimit_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// holding starts a server that holds every request for an hour, and sends it text.
func holding(t *testing.T, text string) (site, net.Conn) {
	s := newSite(t, config{}, rule{Name: "r", Key: global, Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(1)}, MaxWait: 2 * time.Hour})
	s.passed(1)
	server := httptest.NewServer(s.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})))
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(); s.Close(); server.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: x\r\n"+text)
	require.NoError(t, err)
	require.Eventually(t, func() bool { return s.Stats()["r"].Waiting == 1 }, 20*time.Second, time.Millisecond)
	return s, conn
}

func TestAHangUpIsSeenBehindAnUnreadBody(t *testing.T) {
	for _, size := range []int{2, 70_000, 1 << 20} {
		body := strings.Repeat("x", size)
		for _, text := range []string{
			fmt.Sprintf("Content-Length: %d\r\n\r\n%s", size, body),
			fmt.Sprintf("Content-Length: %d\r\n\r\n%s", size, body[1:]),
			fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", size, body),
		} {
			s, conn := holding(t, text)
			conn.Close()
			require.Eventually(t, func() bool { return s.Stats()["r"].Dropped == 1 }, 20*time.Second, time.Millisecond, "%.40s", text)
		}
	}
}

func TestNoContinueGoesOutBeforeItsTurn(t *testing.T) {
	s, conn := holding(t, "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	s.Close()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
}

func TestASenderThatStallsHoldsUpNobodyAndIsStillAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tl := newTimeline(t, config{}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: time.Minute})
		tl.passed(1)
		stalled, _ := io.Pipe()
		tl.wg.Go(func() {
			assert.Equal(t, http.StatusOK, tl.serve(httptest.NewRequest(http.MethodPost, "/", stalled)).Code)
		})
		synctest.Wait()
		tl.send(1)
		assert.Equal(t, []string{"200 at 2s"}, tl.results())
	})
}

// zeros is a body without end, which counts what is read of it.
type zeros struct{ read *atomic.Int64 }

func (z zeros) Read(p []byte) (int, error) { z.read.Add(int64(len(p))); return len(p), nil }

func TestBodiesAreReadAheadWithinBoundsAndOnlyWithAPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: 200 * time.Second})
		s.passed(1)
		var wg sync.WaitGroup
		post := func(n int, size int64) (*atomic.Int64, func()) {
			read := new(atomic.Int64)
			ctx, hangUp := context.WithCancel(context.Background())
			for range n {
				r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", io.LimitReader(zeros{read}, size))
				if size <= 1<<20 {
					r.ContentLength = size
				}
				wg.Go(func() { s.serve(r) })
				synctest.Wait()
			}
			return read, hangUp
		}
		read, hangUp := post(1, 1<<30)
		assert.InDelta(t, 1<<20, read.Load(), 1)
		hangUp()
		wg.Wait()

		first, hangUp := post(150, 1<<19)
		assert.InDelta(t, 63<<20, first.Load(), 1<<20)
		second, hangUpToo := post(80, 1<<19)
		assert.Zero(t, second.Load())
		hangUp()
		synctest.Wait()
		assert.Equal(t, int64(50<<19), second.Load(), "the memory is passed on, to those who were not refused")
		hangUpToo()
		wg.Wait()
	})
}

func TestARefusalDoesNotWaitForAStalledSender(t *testing.T) {
	s, conn := holding(t, "Content-Length: 500000\r\n\r\n"+strings.Repeat("x", 400_000))
	time.Sleep(50 * time.Millisecond) // for the read to block; either way the answer must come
	s.Close()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
}

func TestARefusalClosesTheConnectionUnlessTheBodyIsIn(t *testing.T) {
	for size, want := range map[int64]string{100: "", 1<<20 + 100: "close"} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(1), MaxWait: time.Hour})
			s.passed(1)
			time.AfterFunc(time.Second, s.Close)
			w := s.serve(httptest.NewRequest(http.MethodPost, "/", io.LimitReader(zeros{new(atomic.Int64)}, size)))
			assert.Equal(t, want, w.Header().Get("Connection"), size)
		})
	}
}

func TestABodyThatItsHandlerHasReadLeavesItsMemoryToTheHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: time.Hour})
		s.passed(1)
		var wg sync.WaitGroup
		for i := range 70 {
			read := new(atomic.Int64)
			r := httptest.NewRequest(http.MethodPost, "/", io.LimitReader(zeros{read}, 1<<20))
			r.ContentLength = 1 << 20
			wg.Go(func() {
				s.handle(r, func(_ http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					time.Sleep(time.Hour)
				})
			})
			synctest.Wait()
			assert.Equal(t, r.ContentLength, read.Load(), i)
			time.Sleep(time.Second)
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestABodyThatIsHalfReadAheadArrivesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: time.Second})
		s.passed(1)
		body, sender := io.Pipe()
		go func() {
			fmt.Fprint(sender, "he")
			time.Sleep(2 * time.Second)
			fmt.Fprint(sender, "llo")
			sender.Close()
		}()
		w := s.handle(httptest.NewRequest(http.MethodPost, "/", body), func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		assert.Equal(t, "hello", w.Body.String())
	})
}
