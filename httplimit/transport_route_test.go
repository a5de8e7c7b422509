package httplimit_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

// byPath makes each path but "/" a route with the given limits.
func byPath(limits quota.Limits) func(*http.Request) (string, quota.Limits) {
	return func(r *http.Request) (string, quota.Limits) {
		if r.URL.Path == "/" {
			return "", nil
		}
		return r.URL.Path, limits
	}
}

// answer is a Base that is only a function.
type answer func(*http.Request) *http.Response

func (f answer) RoundTrip(r *http.Request) (*http.Response, error) { return f(r), nil }

func newClient(t *testing.T, c transportConfig) *http.Client {
	transport, err := httplimit.NewTransport(c)
	require.NoError(t, err)
	t.Cleanup(transport.Close)
	return &http.Client{Transport: transport}
}

// onEveryStore runs a test with no Store, with one of ours, and with a user's.
func onEveryStore(t *testing.T, test func(*testing.T, sluice.Store)) {
	synctest.Test(t, func(t *testing.T) { test(t, nil) })
	synctest.Test(t, func(t *testing.T) { test(t, quotatest.Memory(t)) })
	synctest.Test(t, func(t *testing.T) { test(t, struct{ sluice.Store }{quotatest.Memory(t)}) })
}

func TestARouteHasItsOwnLimitsAndPauseUnderItsHosts(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store sluice.Store) {
		c := transportConfig{Limit: bucket(1, 3), Route: byPath(quota.MustParse("1/10s sliding-log")), Store: store}
		o := newOrigin(t, c, "429|Retry-After: 60")
		o.fetch("http://a/x", "http://a/x", "http://a/y", "http://a/y", "http://a/", "http://a/z", "http://b/x")
		assert.Equal(t, []string{"a/x at 0s", "a/y at 0s", "a/ at 0s", "b/x at 0s", "a/z at 1s", "a/y at 10s", "a/x at 1m0s"}, o.arrived())
		assert.EqualValues(t, 7, o.Stats().Admitted)
	})
}

func TestRoutesNeedNoLimits(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store sluice.Store) {
		o := newOrigin(t, transportConfig{Route: byPath(nil), Store: store}, "429|Retry-After: 5")
		o.fetch("http://a/x", "http://a/x", "http://a/y", "http://a/y", "http://a/")
		assert.Equal(t, []string{"a/x at 0s", "a/y at 0s", "a/y at 0s", "a/ at 0s", "a/x at 5s"}, o.arrived())
	})
}

func TestBadLimitsFromRouteFailTheRequest(t *testing.T) {
	for cause, limits := range map[string]quota.Limits{"tokens": quota.MustParse("1 tokens/s"), "Rate": {quota.Calls: {perMinute(0)}}} {
		_, err := newClient(t, transportConfig{Route: byPath(limits), Base: panicking{}}).Get("http://a/x")
		require.ErrorIs(t, err, sluice.ErrInvalid)
		require.ErrorContains(t, err, cause)
	}
}

func TestARouteTakesNewLimitsOnceItHasBeenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := quota.MustParse("1/s burst 1")
		o := newOrigin(t, transportConfig{Route: func(*http.Request) (string, quota.Limits) { return "r", limits }})
		o.fetch("http://a/")
		limits = quota.MustParse("1/s burst 2")
		o.fetch("http://a/")
		time.Sleep(time.Minute)
		o.fetch("http://a/", "http://a/")
		assert.Equal(t, []string{"a/ at 0s", "a/ at 1s", "a/ at 1m0s", "a/ at 1m0s"}, o.arrived())
	})
}

func TestAHundredRoutesKeepToOneLimitAndOneGlobalPause(t *testing.T) {
	for _, mark := range []string{"X-RateLimit-Global: true", "X-RateLimit-Scope: global"} {
		onEveryStore(t, func(t *testing.T, store sluice.Store) {
			server, start := &strictServer{most: 50, per: time.Second}, time.Now()
			var intoThePause atomic.Int64
			client := newClient(t, transportConfig{Limits: quota.MustParse("50/s"), Route: byPath(nil), Store: store, Base: answer(func(r *http.Request) *http.Response {
				if since := time.Since(start); since > 20*time.Second && since < 30*time.Second {
					intoThePause.Add(1)
					return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header(mark, "Retry-After: 10"), Body: http.NoBody}
				}
				w := httptest.NewRecorder()
				server.ServeHTTP(w, r)
				return w.Result()
			})})
			var wg sync.WaitGroup
			for route := range 100 {
				wg.Go(func() {
					for time.Since(start) < 40*time.Second {
						_, err := client.Get(fmt.Sprint("http://a/", route))
						assert.NoError(t, err)
					}
				})
			}
			wg.Wait()
			assert.Zero(t, server.refused)
			assert.Greater(t, float64(len(server.accepted)), 0.93*50*(time.Since(start).Seconds()-10))
			assert.EqualValues(t, 1, intoThePause.Load())
		})
	}
}

func TestARequestIsInFlightUntilItsBodyIsDone(t *testing.T) {
	for name, end := range map[string]func(*http.Response, context.CancelFunc){
		"closed":    func(r *http.Response, _ context.CancelFunc) { r.Body.Close(); r.Body.Close() },
		"read":      func(r *http.Response, _ context.CancelFunc) { _, _ = io.ReadAll(r.Body) },
		"cancelled": func(_ *http.Response, cancel context.CancelFunc) { cancel() },
	} {
		synctest.Test(t, func(t *testing.T) {
			o := newOrigin(t, transportConfig{InFlight: 1, Route: byPath(nil)})
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			r, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://a/1", nil)
			resp, err := o.RoundTrip(r)
			require.NoError(t, err)
			o.fetch("http://a/2", "http://b/", "http://a/3")
			time.Sleep(5 * time.Minute)
			assert.Equal(t, 2, o.Stats().Waiting, name)
			end(resp, cancel)
			time.Sleep(time.Millisecond)
			assert.Equal(t, 1, o.Stats().Waiting, name)
			o.Close()
			assert.Len(t, o.arrived(), 3)
		})
	}
}

func TestARefusalThatIsRetriedFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{InFlight: 1, Attempts: 2}, "network error", "429|Retry-After: 1")
		o.fetch("http://a/1", "http://a/2")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 0s", "a/2 at 1s"}, o.arrived())
	})
}

func TestRefusedMakesAnyStatusA429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text, start, sent := "ThrottlingException"+strings.Repeat(".", 10_000), time.Now(), 0
		client := newClient(t, transportConfig{
			Limits: quota.MustParse("10/s"), Attempts: 2,
			Base: answer(func(*http.Request) *http.Response {
				sent++
				return &http.Response{StatusCode: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader(text))}
			}),
			Refused: func(_ *http.Response, body []byte) bool {
				assert.Len(t, body, 4096)
				return strings.HasPrefix(string(body), "Throttling")
			},
		})
		requests := 0
		for ; time.Since(start) < time.Minute; requests++ {
			resp, err := client.Post("http://a/", "", strings.NewReader("not idempotent"))
			require.NoError(t, err)
			whole, _ := io.ReadAll(resp.Body)
			assert.Equal(t, text, string(whole))
			assert.Equal(t, http.StatusBadRequest, resp.StatusCode)
		}
		assert.Equal(t, 2*requests, sent)
		assert.Less(t, sent, 12)
	})
}

func TestRefusedLeavesABrokenBodyBroken(t *testing.T) {
	client := newClient(t, transportConfig{
		InFlight: 1, Refused: func(*http.Response, []byte) bool { return false },
		Base: answer(func(*http.Request) *http.Response {
			return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(iotest.TimeoutReader(strings.NewReader("cut")))}
		}),
	})
	for range 2 { // the failure frees the slot
		resp, err := client.Get("http://a/")
		require.NoError(t, err)
		text, err := io.ReadAll(resp.Body)
		assert.Equal(t, "cut", string(text))
		require.ErrorIs(t, err, iotest.ErrTimeout)
	}
}
