package httplimit_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

// A strictServer allows so many requests in any span of per, counted as they arrive.
type strictServer struct {
	most int
	per  time.Duration
	tell bool // say what is left

	mu       sync.Mutex
	accepted []time.Time
	refused  int
}

func (s *strictServer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	recent := s.accepted
	for len(recent) > 0 && time.Since(recent[0]) >= s.per {
		recent = recent[1:]
	}
	if len(recent) >= s.most {
		s.refused++
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	s.accepted = append(s.accepted, time.Now())
	if s.tell {
		w.Header().Set("X-RateLimit-Remaining", fmt.Sprint(s.most-len(recent)-1))
		w.Header().Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(s.per).Unix()+1))
	}
}

// pipes is a listener for a bubble.
type pipes chan net.Conn

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p pipes) Accept() (net.Conn, error) {
	if c, ok := <-p; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

// connect returns a real http.Transport whose every dial takes so long, and leads to h.
func connect(t *testing.T, dial time.Duration, h http.Handler) *http.Transport {
	listener, server := make(pipes, 1000), &http.Server{Handler: h}
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		time.Sleep(dial)
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}
	t.Cleanup(func() {
		time.Sleep(dial) // for dials that lost the race to an idle connection
		synctest.Wait()
		base.CloseIdleConnections()
		server.Close()
	})
	return base
}

// crowd has callers share n requests through a new Transport, and returns its Stats.
func crowd(t *testing.T, c transportConfig, callers, n int) sluice.Stats {
	transport, err := httplimit.NewTransport(c)
	require.NoError(t, err)
	defer transport.Close()
	var sent atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for sent.Add(1) <= int64(n) {
				if resp, err := (&http.Client{Transport: transport}).Get("http://a/"); assert.NoError(t, err) {
					resp.Body.Close()
				}
			}
		})
	}
	wg.Wait()
	return transport.Stats()
}

func TestASlowDialGetsNoRequestRefused(t *testing.T) {
	for _, shared := range []bool{false, true} {
		for _, dial := range []time.Duration{20 * time.Millisecond, 150 * time.Millisecond, 700 * time.Millisecond} {
			synctest.Test(t, func(t *testing.T) {
				s := &strictServer{most: 3, per: time.Second}
				c := transportConfig{Base: connect(t, dial, s), Limits: quota.MustParse("3/s")}
				if shared {
					c.Store = quotatest.Memory(t)
				}
				start := time.Now()
				crowd(t, c, 6, 30)
				assert.Zero(t, s.refused, "a dial of %v", dial)
				assert.Less(t, time.Since(start), 10*(1100*time.Millisecond+dial))
			})
		}
	}
}

func TestNobodyStartsOnWhatCameBackDuringTheFirstDial(t *testing.T) {
	for _, limit := range []sluice.Limit{bucket(10, 1), bucket(100, 20), {Algorithm: sluice.SlidingLog, Rate: sluice.Rate{N: 5, Per: 100 * time.Millisecond}}} {
		for _, shared := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				upstream, err := meter.New(limit)
				require.NoError(t, err)
				c := transportConfig{Limit: limit, Base: connect(t, 300*time.Millisecond, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { upstream.Allow() }))}
				if shared {
					c.Store = quotatest.Memory(t)
				}
				crowd(t, c, 40, 40)
				assert.Equal(t, sluice.Stats{Admitted: 40}, upstream.Stats(), "%v, shared: %v", limit, shared)
			})
		}
	}
}

func TestAHostThatClosesEveryConnectionGetsItsRate(t *testing.T) {
	for _, shared := range []bool{false, true} {
		for _, byClient := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				upstream, err := meter.New(bucket(10, 1))
				require.NoError(t, err)
				base := connect(t, 150*time.Millisecond, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					if upstream.Allow(); !byClient {
						w.Header().Set("Connection", "close")
					}
				}))
				base.DisableKeepAlives = byClient
				c, start := transportConfig{Limit: bucket(10, 1), Base: base}, time.Now()
				if shared {
					c.Store = quotatest.Memory(t)
				}
				crowd(t, c, 8, 200)
				assert.Equal(t, sluice.Stats{Admitted: 200}, upstream.Stats())
				assert.Less(t, time.Since(start), 22*time.Second)
			})
		}
	}
}

func TestAHostThatNeverAnswersADialHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, err := httplimit.NewTransport(transportConfig{Limit: bucket(10, 1), Base: &http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				time.Sleep(30 * time.Second)
				return nil, errDown
			},
		}})
		require.NoError(t, err)
		defer transport.Close()
		start := time.Now()
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				_, err := (&http.Client{Transport: transport}).Get("http://a/") //nolint:bodyclose // there is none
				assert.ErrorIs(t, err, errDown)
			})
		}
		wg.Wait()
		assert.InDelta(t, 31, time.Since(start).Seconds(), 1)
	})
}

func TestRequestsThatArriveLateAreNotRefused(t *testing.T) {
	for margin, refused := range map[time.Duration]bool{0: false, -1: true} {
		synctest.Test(t, func(t *testing.T) {
			s := &strictServer{most: 3, per: time.Second}
			var n atomic.Int64
			late := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(time.Duration(20+n.Add(7)%20) * time.Millisecond)
				s.ServeHTTP(w, r)
			})
			crowd(t, transportConfig{Base: connect(t, 0, late), Limits: quota.MustParse("3/s sliding-log"), Margin: margin}, 8, 300)
			assert.Equal(t, refused, s.refused > 0, "Margin %v", margin)
		})
	}
}

func TestAWindowThatRunsOutCostsFewRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &strictServer{most: 10, per: time.Hour, tell: true}
		var n atomic.Int64
		outOfOrder := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Duration(n.Add(13)%50) * time.Millisecond)
			s.ServeHTTP(w, r)
			time.Sleep(time.Duration(n.Add(13)%50) * time.Millisecond)
		})
		start := time.Now()
		crowd(t, transportConfig{Base: connect(t, 0, outOfOrder), Limits: quota.MustParse("100/s"), MaxPause: 2 * time.Hour}, 8, 50)
		assert.LessOrEqual(t, s.refused, 4)
		assert.Less(t, time.Since(start), 5*time.Hour, "all ten of each hour are used")
	})
}

func TestAfterAResetOneRequestFindsOutWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(50, 50)}, "200|X-RateLimit-Remaining: 0|X-RateLimit-Reset-After: 5")
		o.latency = 500 * time.Millisecond
		o.fetch("http://a/1")
		o.arrived()
		o.fetch("http://a/2", "http://a/2", "http://a/2")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 5s", "a/2 at 5.5s", "a/2 at 5.5s"}, o.arrived())
	})
}

func TestACountThatRanOutHoldsForAtMostMaxPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(9, 9), MaxPause: time.Minute}, "200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 9999")
		o.fetch("http://a/1", "http://a/2")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 1m0s"}, o.arrived())
	})
}

func TestAllOfSeveralLimitsHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limits: quota.MustParse("2/s sliding-log, 3/min sliding-log")})
		o.fetch("http://a/1", "http://a/2", "http://a/3", "http://a/4")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 0s", "a/3 at 1s", "a/4 at 1m0s"}, o.arrived())
	})
}

func TestBareRefusalsSlowTheRequestsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, banned := time.Now(), new(atomic.Int64)
		ban := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if time.Since(start) < time.Minute {
				banned.Add(1)
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		crowd(t, transportConfig{Base: connect(t, 0, ban), Limit: bucket(5, 1)}, 8, 400)
		assert.LessOrEqual(t, banned.Load(), int64(20))
	})
}

func TestAPauseReachesOtherTransportsOnTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := transportConfig{Limit: bucket(10, 10), Store: quotatest.Memory(t)}
		one, two := newOrigin(t, c, "429|Retry-After: 3"), newOrigin(t, c)
		one.fetch("http://a/")
		two.fetch("http://a/", "http://b/")
		assert.Equal(t, []string{"b/ at 0s", "a/ at 3s"}, two.arrived())
	})
}

func TestADeadlineWithinAPauseFailsAtOnce(t *testing.T) {
	for _, reply := range []string{"429|Retry-After: 3600", "200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 3600"} {
		synctest.Test(t, func(t *testing.T) {
			o := newOrigin(t, transportConfig{Limit: bucket(10, 10)}, reply)
			o.fetch("http://a/")
			ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
			defer cancel()
			r, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://a/", nil)
			_, err := (&http.Client{Transport: o}).Do(r)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Regexp(t, `paus.*1h0m0s`, err.Error())
			assert.Zero(t, time.Since(o.start))
		})
	}
}

func TestKeyDividesAHostsCountAndPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		route := func(r *http.Request) string { return r.URL.Path }
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1), Key: route}, "429|Retry-After: 60")
		o.fetch("http://a/search", "http://a/search", "http://a/repos", "http://b/search", "http://a/repos")
		assert.Equal(t, []string{"a/search at 0s", "a/repos at 0s", "b/search at 0s", "a/repos at 1s", "a/search at 1m0s"}, o.arrived())
	})
}

func TestRetryAfterOnARedirectDelaysTheNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(9, 9), Attempts: 3}, "302|Location: /new|Retry-After: 5")
		_, err := (&http.Client{Transport: o}).Get("http://a/old")
		require.NoError(t, err)
		assert.Equal(t, []string{"a/old at 0s", "a/new at 5s"}, o.arrived())
	})
}

func TestAnAdaptiveTransportFindsAHiddenLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &strictServer{most: 20, per: time.Second}
		start := time.Now()
		stats := crowd(t, transportConfig{Base: connect(t, 0, s), Limit: bucket(200, 1), Adaptive: true}, 16, 3000)
		assert.Less(t, s.refused, 150)
		assert.Greater(t, float64(len(s.accepted))/time.Since(start).Seconds(), 14.0)
		assert.InDelta(t, 20, stats.Rate, 10)
	})
}

func TestTransportStatsOutliveTheHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1), Attempts: 2}, "network error", "429|Retry-After: 2")
		o.fetch("http://down/", "http://a/", "http://b/", "http://b/")
		assert.Equal(t, 2, o.Stats().Waiting)
		o.arrived()
		before := o.Stats()
		assert.Equal(t, sluice.Stats{Admitted: 5, Completed: 3, Failed: 1, Retried: 1, Waited: time.Second}, before)
		time.Sleep(time.Hour)
		assert.Equal(t, before, o.Stats())
	})
}

type panicking struct{}

func (panicking) RoundTrip(*http.Request) (*http.Response, error) { panic("in Base") }

func TestAPanicInBaseLeavesNoRequestRunning(t *testing.T) {
	transport, err := httplimit.NewTransport(transportConfig{Base: panicking{}, Limit: bucket(1, 1)})
	require.NoError(t, err)
	defer transport.Close()
	assert.Panics(t, func() { _, _ = (&http.Client{Transport: transport}).Post("http://a/", "", strings.NewReader("")) })
	assert.Zero(t, transport.Stats().Running)
}

func TestTheErrorOfAnHTTPClientNamesThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(10, 10)}, "429|Retry-After: 3600")
		o.fetch("http://a/")
		_, err := (&http.Client{Transport: o, Timeout: 30 * time.Second}).Get("http://a/")
		require.ErrorContains(t, err, "paused for another 1h0m0s")
		assert.Zero(t, time.Since(o.start))
	})
}
