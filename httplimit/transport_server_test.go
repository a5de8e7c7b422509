package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

// behindOurMiddleware returns a Base that leads to our own middleware, with one limit.
func behindOurMiddleware(t *testing.T, l sluice.Limit) http.RoundTripper {
	s := newSite(t, httplimit.Config{}, httplimit.Rule{Name: "all", Limit: l, Key: global})
	return answer(func(*http.Request) *http.Response { return s.get().Result() })
}

// statuses has callers share n requests, which must all be answered, and counts each status.
func statuses(t *testing.T, client *http.Client, callers, n int, url func(i int) string) map[int]int {
	var mu sync.Mutex
	var next atomic.Int64
	var wg sync.WaitGroup
	counts := map[int]int{}
	for range callers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				if resp, err := client.Get(url(i)); assert.NoError(t, err) {
					resp.Body.Close()
					mu.Lock()
					counts[resp.StatusCode]++
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	return counts
}

func home(int) string { return "http://a/" }

func TestOurOwnMiddlewaresBucketIsUsedInFull(t *testing.T) {
	for _, c := range []struct {
		limit    sluice.Limit
		requests int
		within   time.Duration
	}{
		{bucket(100, 1), 930, 10 * time.Second},
		{sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerMinute(120), Burst: 120}, 240, 62 * time.Second},
	} {
		for _, callers := range []int{1, 8} {
			synctest.Test(t, func(t *testing.T) {
				client, start := newClient(t, transportConfig{Limit: c.limit, Base: behindOurMiddleware(t, c.limit)}), time.Now()
				client.Timeout = 10 * time.Second
				assert.Equal(t, map[int]int{http.StatusOK: c.requests}, statuses(t, client, callers, c.requests, home))
				assert.Less(t, time.Since(start), c.within)
			})
		}
	}
}

func TestADailyBucketThatIsNearlySpentHoldsUpNoSlowClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		day := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.Rate{N: 10_000, Per: 24 * time.Hour}, Burst: 10_000}
		base := behindOurMiddleware(t, day)
		for range 9980 {
			_, _ = base.RoundTrip(nil)
		}
		client := newClient(t, transportConfig{Limits: quota.MustParse("10/s"), Base: base})
		client.Timeout = time.Minute
		assert.Equal(t, map[int]int{http.StatusOK: 360}, statuses(t, client, 1, 360, func(int) string {
			time.Sleep(10 * time.Second)
			return "http://a/"
		}))
	})
}

func TestCountsThatSayLittleHoldUpNothing(t *testing.T) {
	const cached = "200|Age: 7200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2000"
	for _, script := range [][]string{
		{"200|X-RateLimit-Limit: 30|X-RateLimit-Remaining: 29|X-RateLimit-Reset: 1800"},
		{cached, cached, cached},
	} {
		synctest.Test(t, func(t *testing.T) {
			o := newOrigin(t, transportConfig{Limit: bucket(10, 1)}, script...)
			o.fetch(slices.Repeat([]string{"http://a/"}, 51)...)
			assert.Equal(t, "a/ at 5s", o.arrived()[50])
		})
	}
}

func TestAWindowThatOthersShareIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		window := sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerMinute(100)}
		client, start := newClient(t, transportConfig{Limits: quota.MustParse("50/s"), Base: behindOurMiddleware(t, window)}), time.Now()
		assert.Equal(t, map[int]int{http.StatusOK: 400}, statuses(t, client, 4, 400, home))
		assert.Less(t, time.Since(start), 185*time.Second)
	})
}

func TestSlowDialsBunchNoRequests(t *testing.T) {
	for _, closing := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			upstream, err := meter.New(bucket(50, 5))
			require.NoError(t, err)
			var base *http.Transport
			var served atomic.Int64
			base = connect(t, 400*time.Millisecond, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				upstream.Allow()
				if n := served.Add(1); closing || n%200 < 20 { // now and then, all are dropped
					w.Header().Set("Connection", "close")
				}
			}))
			base.MaxIdleConnsPerHost = 64
			start := time.Now()
			crowd(t, transportConfig{Limit: bucket(50, 5), Base: base}, 64, 1000)
			assert.Equal(t, sluice.Stats{Admitted: 1000}, upstream.Stats())
			assert.Less(t, time.Since(start).Seconds(), 20/0.9)
		})
	}
}

func TestSlowDialsOverrunNoFastBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream, err := meter.New(bucket(1000, 200))
		require.NoError(t, err)
		base := connect(t, 100*time.Millisecond, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { upstream.Allow() }))
		crowd(t, transportConfig{Limit: bucket(1000, 200), Base: base}, 32, 600)
		assert.Equal(t, sluice.Stats{Admitted: 600}, upstream.Stats())
	})
}

func TestADeadlineThatPassesInLineIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: perMinute(1)})
		o.fetch("http://a/")
		get := func(ctx context.Context) (timeout bool, err error) {
			r, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://a/", nil)
			_, err = (&http.Client{Transport: o}).Do(r)
			failure, ok := errors.AsType[net.Error](err)
			return ok && failure.Timeout(), err
		}
		ctx, cancel := context.WithTimeoutCause(context.Background(), time.Second, errDown)
		defer cancel()
		for range 2 { // while it waits, and before
			timeout, err := get(ctx)
			assert.True(t, timeout)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, errDown)
		}

		ctx, fail := context.WithCancelCause(context.Background())
		time.AfterFunc(time.Second, func() { fail(errDown) })
		timeout, err := get(ctx)
		assert.False(t, timeout)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, errDown)
	})
}

func TestAnIdempotencyKeyThatIsNotSentStillCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(5, 1), Attempts: 2}, "503")
		r, _ := http.NewRequest(http.MethodPost, "http://a/", nil)
		r.Header["Idempotency-Key"] = nil
		resp, err := o.RoundTrip(r)
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, resp.StatusCode)
	})
}

// refusing returns a Base that takes 20 ms, and gives a bare 429 where refuse says so.
func refusing(refuse func(*http.Request) bool) http.RoundTripper {
	return answer(func(r *http.Request) *http.Response {
		w := httptest.NewRecorder()
		if time.Sleep(20 * time.Millisecond); refuse(r) {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return w.Result()
	})
}

func TestABanCostsNoRequestItsAttempts(t *testing.T) {
	for _, adaptive := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ban := refusing(func(*http.Request) bool { return time.Since(start) > 5*time.Second && time.Since(start) < time.Minute })
			client := newClient(t, transportConfig{Limits: quota.MustParse("50/s"), Adaptive: adaptive, Attempts: 10, Base: ban})
			assert.Equal(t, map[int]int{http.StatusOK: 600}, statuses(t, client, 10, 600, home), "Adaptive: %v", adaptive)
		})
	}
}

func TestABanThatNeverEndsStillEndsEveryRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t, transportConfig{Limits: quota.MustParse("50/s"), Attempts: 3, Base: refusing(func(*http.Request) bool { return true })})
		assert.Equal(t, map[int]int{http.StatusTooManyRequests: 30}, statuses(t, client, 20, 30, home))
	})
}

func TestAURLThatIsAlwaysRefusedCostsTheOthersLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := refusing(func(r *http.Request) bool { return r.URL.Path == "/0" })
		client, start := newClient(t, transportConfig{Limits: quota.MustParse("50/s"), Attempts: 3, Base: bad}), time.Now()
		counts := statuses(t, client, 8, 2000, func(i int) string { return fmt.Sprint("http://a/", (i+10)%20) })
		assert.Equal(t, map[int]int{http.StatusOK: 1900, http.StatusTooManyRequests: 100}, counts)
		assert.Greater(t, 1900/time.Since(start).Seconds(), 0.6*50)
	})
}

func TestAUsersStoreGetsItsRequestsSpreadToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		o := newOrigin(t, transportConfig{Limits: quota.MustParse("19/s"), Store: store})
		o.fetch(slices.Repeat([]string{"http://a/"}, 40)...)
		assert.Regexp(t, `^a/ at 2\.16`, o.arrived()[39])
		assert.Positive(t, store.calls.Load(), "its own Take is called")
	})
}

func TestASweepForgetsNoSpacingOnAUsersStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limits: quota.MustParse("6/min"), Store: newStore(t, 0)})
		o.fetch("http://a/")
		time.Sleep(29 * time.Second)
		o.fetch("http://a/")
		time.Sleep(2 * time.Second) // past the sweep
		o.fetch("http://a/")
		assert.Regexp(t, `^a/ at 39\.5`, o.arrived()[2])
	})
}

func TestRoutesTakeTurnsOnAUsersStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		sent := map[string]int{}
		client := newClient(t, transportConfig{
			Limits: quota.MustParse("50/s burst 10"), Store: newStore(t, 0), Route: byPath(nil),
			Base: answer(func(r *http.Request) *http.Response {
				time.Sleep(rand.N(50 * time.Millisecond))
				mu.Lock()
				defer mu.Unlock()
				sent[r.URL.Path]++
				return accept(r)
			}),
		})
		var wg sync.WaitGroup
		for i := range 5 {
			wg.Go(func() { statuses(t, client, 12, 200, func(int) string { return fmt.Sprint("http://a/", i) }) })
		}
		time.Sleep(10 * time.Second)
		mu.Lock()
		for i := range 5 {
			assert.Greater(t, sent[fmt.Sprint("/", i)], 40, "of 500")
		}
		mu.Unlock()
		wg.Wait()
	})
}

// dialing is a Base that reports its connections, as net/http does, after dial has returned for each.
func dialing(dial func(*http.Request) (connections int), respond answer) answer {
	return func(r *http.Request) *http.Response {
		for range dial(r) {
			httptrace.ContextClientTrace(r.Context()).GotConn(httptrace.GotConnInfo{})
		}
		return respond(r)
	}
}

func accept(*http.Request) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
}

// When a kept connection turns out to be closed, net/http sends the request again on another.
func TestARouteThatIsSentAgainHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connections := map[string]int{"/search": 2, "/": 1}
		client := newClient(t, transportConfig{
			Limits: quota.MustParse("50/s"),
			Base:   dialing(func(r *http.Request) int { return connections[r.URL.Path] }, accept),
			Route: func(r *http.Request) (string, quota.Limits) {
				if r.URL.Path == "/search" {
					return "search", quota.MustParse("30/min")
				}
				return "", nil
			},
		})
		start := time.Now()
		var wg sync.WaitGroup
		wg.Go(func() { statuses(t, client, 1, 1, func(int) string { return "http://a/search" }) })
		time.Sleep(200 * time.Millisecond)
		statuses(t, client, 1, 1, home)
		assert.Equal(t, 200*time.Millisecond, time.Since(start))
		wg.Wait()
		assert.Greater(t, time.Since(start), 2*time.Second, "the second sending keeps to the route's limit")
	})
}

// No connection comes until 2 s, so a hundred requests then queue with theirs. No pause could reach that queue.
func TestTheQueueAfterASlowDialDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		slowly := func(*http.Request) int { time.Sleep(2*time.Second - time.Since(start)); return 1 }
		client := newClient(t, transportConfig{Limits: quota.MustParse("50/s"), Base: dialing(slowly, func(r *http.Request) *http.Response {
			if at := time.Since(start); at > 30*time.Second && at < 40*time.Second {
				return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"10"}}, Body: http.NoBody}
			}
			return accept(r)
		})})
		assert.Contains(t, []int{1, 2}, statuses(t, client, 200, 2000, home)[http.StatusTooManyRequests], "one may still be about to leave")
	})
}
