package httplimit_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/meter"
)

func failed(status int) bool { return status == http.StatusUnauthorized }

// logins sends n requests, whose handler takes a second to answer with status, and
// returns how many reached it.
func (s site) logins(n, status int, together bool) (reached int) {
	var wg sync.WaitGroup
	codes := make([]int, n)
	for i := range n {
		wg.Go(func() {
			codes[i] = s.handle(request("POST /login"), func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(time.Second)
				w.WriteHeader(http.StatusEarlyHints)
				w.WriteHeader(status)
			}).Code
		})
		if !together {
			wg.Wait()
		}
	}
	wg.Wait()
	for _, code := range codes {
		if code != http.StatusTooManyRequests {
			reached++
		}
	}
	return reached
}

func TestOnlyFailedLoginsCountAndThoseInFlightDo(t *testing.T) {
	for _, limit := range []sluice.Limit{
		perMinute(5),
		{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(5)},
		{Algorithm: sluice.FixedWindow, Rate: sluice.PerMinute(5)},
		{Algorithm: sluice.TokenBucket, Rate: sluice.PerHour(1), Burst: 5},
	} {
		for _, store := range []string{"own", "given", "failing"} {
			synctest.Test(t, func(t *testing.T) {
				var c config
				if store != "own" {
					given := newRemote(t, 0)
					given.down.Store(store == "failing")
					c.Store = given
				}
				s := newSite(t, c, rule{Name: "r", Limit: limit, Count: failed})
				assert.Equal(t, 20, s.logins(20, http.StatusOK, false), "%s %v", store, limit)
				assert.Equal(t, 5, s.logins(20, http.StatusUnauthorized, true), "%s %v", store, limit)
				assert.Zero(t, s.logins(1, http.StatusOK, false), "%s %v", store, limit)
			})
		}
	}
}

func TestARefundIsForItsOwnRuleAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{},
			rule{Name: "trial", Limit: perMinute(1), Count: failed, Shadow: true},
			rule{Name: "all", Limit: perMinute(7)},
			rule{Name: "failures", Limit: perMinute(2), Count: failed})
		assert.Equal(t, 7, s.logins(9, http.StatusOK, false))
		assert.Equal(t, sluice.Stats{Admitted: 7}, s.Stats()["trial"])
	})
}

func TestAHeldRequestIsRefundedToo(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		if c.Store != nil && reserve.Of(c.Store).Store == nil {
			return // Count refuses a user's Store
		}
		s := newSite(t, c, rule{Name: "r", Limit: perMinute(1), Count: failed, MaxWait: time.Hour})
		s.logins(1, http.StatusUnauthorized, false)
		start := time.Now()
		assert.Equal(t, 3, s.logins(3, http.StatusOK, false))
		assert.Equal(t, 62*time.Second, time.Since(start))
	})
}

func TestTheStatusThatCountSees(t *testing.T) {
	var seen []int
	s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(1), Count: func(status int) bool { seen = append(seen, status); return false }})
	ctx, hangUp := context.WithCancel(context.Background())
	for _, handler := range []http.HandlerFunc{
		func(http.ResponseWriter, *http.Request) {},
		func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hi"); w.WriteHeader(http.StatusGone) },
		func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush(); w.WriteHeader(http.StatusGone) },
		func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, iotest.ErrReader(errDown))
			w.WriteHeader(http.StatusBadGateway)
		},
		func(w http.ResponseWriter, _ *http.Request) { hangUp(); w.WriteHeader(http.StatusGone) },
	} {
		s.handle(request("GET /").WithContext(ctx), handler)
	}
	assert.Equal(t, []int{200, 200, 200, 502, 410}, seen)

	assert.PanicsWithValue(t, "oops", func() {
		s.handle(request("GET /"), func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK); panic("oops") })
	})
	assert.Zero(t, s.passed(1), "a panic counts")
}

func TestAHandlerCanStillFlushAndHijack(t *testing.T) {
	statuses := make(chan int, 1)
	s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(9), Count: func(status int) bool { statuses <- status; return true }})
	read := make(chan struct{})
	flush := func(w http.ResponseWriter, flush func()) {
		_, _ = io.Copy(w, iotest.HalfReader(strings.NewReader(strings.Repeat("x", 600)))) // the client checks
		flush()
		<-read
	}
	hijack := func(h http.Hijacker) {
		conn, _, err := h.Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n", strings.Repeat("x", 600))
			<-read
			conn.Close()
		}
	}
	for i, handler := range []http.HandlerFunc{
		func(w http.ResponseWriter, _ *http.Request) { flush(w, w.(http.Flusher).Flush) },
		func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(t, control.SetWriteDeadline(time.Time{}))
			flush(w, func() { assert.NoError(t, control.Flush()) })
		},
		func(w http.ResponseWriter, _ *http.Request) { hijack(w.(http.Hijacker)) },
		func(w http.ResponseWriter, _ *http.Request) { hijack(http.NewResponseController(w)) },
	} {
		server := httptest.NewServer(s.Wrap(handler))
		resp, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		_, err = io.ReadFull(resp.Body, make([]byte, 600))
		require.NoError(t, err)
		read <- struct{}{}
		assert.Equal(t, []int{200, 200, 101, 101}[i], <-statuses)
		resp.Body.Close()
		server.Close()
	}
	s.handle(request("GET /"), func(w http.ResponseWriter, _ *http.Request) {
		assert.NotImplements(t, (*http.Hijacker)(nil), w, "a Recorder is none")
	})
}

func TestCountNeedsAStoreThatRefunds(t *testing.T) {
	counting := []rule{{Name: "r", Limit: perMinute(1), Count: failed}}
	_, err := httplimit.New(config{Store: mute{}, Rules: counting})
	require.ErrorIs(t, err, sluice.ErrInvalid)
	assert.ErrorContains(t, newSite(t, config{Store: mute{}}).SetRules(counting), "Count")
}

// tenantStore is a user's Store that renames every key.
type tenantStore struct{ *meter.Store }

func (s tenantStore) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	cs = slices.Clone(cs)
	for i := range cs {
		cs[i].Key = "tenant/" + cs[i].Key
	}
	return s.Store.TakeAll(ctx, cs)
}

func TestCountRefundsThroughAStoreThatRenamesKeys(t *testing.T) {
	store := quotatest.Memory(t)
	s := newSite(t, config{Store: tenantStore{store}}, rule{Name: "all", Limit: perMinute(7)}, rule{Name: "failed", Limit: perMinute(1), Count: failed})
	assert.Equal(t, 7, s.passed(9))
	assert.Equal(t, 1, store.Len(), "only the count that was not refunded")
}

// unwrapper is another middleware's ResponseWriter, which hijacks only through
// http.ResponseController.
type unwrapper struct{ http.ResponseWriter }

func (w unwrapper) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestAHijackIsSeenBehindAnotherWrapper(t *testing.T) {
	statuses := make(chan int, 1)
	s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(9), Count: func(status int) bool { statuses <- status; return true }})
	limited := s.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			conn.Close()
		}
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { limited.ServeHTTP(unwrapper{unwrapper{w}}, r) }))
	defer server.Close()
	resp, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	resp.Body.Close()
	assert.Equal(t, http.StatusSwitchingProtocols, <-statuses)
}

func TestARefundOnAnyServerReachesTheHeldWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := config{Store: newRemote(t, 0)}, rule{Name: "r", Limit: perMinute(1), Count: failed, MaxWait: time.Hour}
		other := newSite(t, c, r)
		go other.handle(request("POST /login"), func(http.ResponseWriter, *http.Request) { time.Sleep(2500 * time.Millisecond) })
		synctest.Wait()
		start := time.Now()
		assert.Equal(t, 1, newSite(t, c, r).passed(1))
		assert.InDelta(t, 3, time.Since(start).Seconds(), 0.5)
	})
}
