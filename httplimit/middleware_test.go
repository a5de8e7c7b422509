package httplimit_test

import (
	"context"
	"net/http"
	"net/netip"
	"strconv"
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
)

type (
	config = httplimit.Config
	rule   = httplimit.Rule
)

func limitHeaders(h http.Header) []string {
	return []string{h.Get("X-RateLimit-Limit"), h.Get("X-RateLimit-Remaining"), h.Get("X-RateLimit-Reset"), h.Get("Retry-After")}
}

func TestRetryAfterIsWhenTheNextRequestPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(10)})
		for i := range 10 {
			assert.Equal(t, []string{"10", strconv.Itoa(9 - i), "60", ""}, limitHeaders(s.get().Header()))
			time.Sleep(2 * time.Second)
		}
		refused := s.get()
		assert.Equal(t, http.StatusTooManyRequests, refused.Code)
		assert.Equal(t, []string{"10", "0", "58", "40"}, limitHeaders(refused.Header()))

		time.Sleep(40*time.Second - time.Millisecond)
		assert.Equal(t, "1", s.get().Header().Get("Retry-After"), "rounded up")
		time.Sleep(time.Millisecond)
		assert.Equal(t, 1, s.passed(2))
		assert.Equal(t, sluice.Stats{Admitted: 11, Refused: 3}, s.Stats()["r"])
	})
}

func TestHeadersDescribeTheTightestRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "slow", Limit: perMinute(4)}, rule{Name: "burst", Limit: bucket(1, 3)})
		h := s.get().Header()
		assert.Equal(t, []string{"3", "2", "1", ""}, limitHeaders(h))
		h.Add("X-RateLimit-Limit", "added")
		assert.Equal(t, "2", h.Get("X-RateLimit-Remaining"), "the values do not share room")

		s.passed(2)
		time.Sleep(time.Second)
		s.passed(1)
		assert.Equal(t, []string{"4", "0", "60", "59"}, limitHeaders(s.get().Header()))
	})
}

func TestARefusalSpendsNoOtherRule(t *testing.T) {
	window := func(n int) sluice.Limit {
		return sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(n)}
	}
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "all", Key: global, Limit: window(10)}, rule{Name: "user", Key: byHeader("User"), Limit: window(5)})
		assert.Equal(t, 5, s.passed(8, "User: a"))
		assert.Equal(t, 5, s.passed(5, "User: b"))
		assert.Equal(t, map[string]sluice.Stats{"all": {Admitted: 10}, "user": {Admitted: 10, Refused: 3}}, s.Stats())
	})
}

func TestShadowRulesCountButNeverRefuse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trial := rule{Name: "trial", Limit: perMinute(2), Shadow: true, MaxWait: time.Hour}
		s := newSite(t, config{}, trial, rule{Name: "real", Limit: perMinute(4)})
		assert.Equal(t, 4, s.passed(5))
		assert.Equal(t, sluice.Stats{Admitted: 2, Refused: 2}, s.Stats()["trial"])

		require.NoError(t, s.SetRules([]rule{trial}))
		assert.Empty(t, s.get().Header(), "a client cannot see a shadow rule")
		trial.Shadow, trial.MaxWait = false, 0
		require.NoError(t, s.SetRules([]rule{trial}))
		assert.Zero(t, s.passed(1), "its count carries over")
	})
}

func TestAShadowRuleCountsOnlyWhatTheOthersAdmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules := []rule{{Name: "all", Key: global, Limit: perMinute(50), Shadow: true}, {Name: "each", Limit: perMinute(5)}}
		s := newSite(t, config{}, rules...)
		assert.Equal(t, 5, s.passed(200))
		assert.Equal(t, sluice.Stats{Admitted: 5}, s.Stats()["all"])
		rules[0].Shadow = false
		require.NoError(t, s.SetRules(rules))
		assert.Equal(t, 1, s.passed(1, peer(1)))

		tl := newTimeline(t, config{}, rule{Name: "all", Limit: bucket(1, 1), Shadow: true}, rule{Name: "each", Limit: bucket(1, 1), MaxWait: 3 * time.Second})
		tl.send(9)
		tl.results()
		assert.Equal(t, sluice.Stats{Admitted: 4}, tl.Stats()["all"], "a held request counts when it passes")
	})
}

func TestCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(10), MaxWait: time.Second, Cost: func(r *http.Request) int {
			n, _ := strconv.Atoi(r.Header.Get("Cost"))
			return n
		}})
		never := s.get("Cost: 11")
		assert.Equal(t, http.StatusTooManyRequests, never.Code)
		assert.Equal(t, []string{"10", "", "", ""}, limitHeaders(never.Header()))
		assert.Equal(t, 2, s.passed(3, "Cost: 4"))
		assert.Equal(t, 2, s.passed(3, "Cost: -1"), "an unknown length is not free")
	})
}

func TestLimitFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported error
		plans := map[string]sluice.Limit{"paid": perMinute(5), "broken": {Burst: 9}, "banned": perMinute(0)}
		s := newSite(t, config{OnError: func(err error) { reported = err }}, rule{
			Name: "r", Limit: perMinute(2),
			LimitFor: func(r *http.Request) sluice.Limit { return plans[r.Header.Get("Plan")] },
		})
		assert.Equal(t, "60", s.get("Plan: banned").Header().Get("Retry-After"))
		assert.Equal(t, 2, s.passed(9, "Plan: broken"))
		require.ErrorIs(t, reported, sluice.ErrInvalid)
		assert.Zero(t, s.passed(9))
		assert.Equal(t, 3, s.passed(9, "Plan: paid"), "both limits share one count")
		assert.Equal(t, "5", s.get("Plan: paid").Header().Get("X-RateLimit-Limit"))
	})
}

func TestOnRefuseAnswersWithTheHeadersSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{OnRefuse: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			assert.Equal(t, "60", w.Header().Get("Retry-After"))
			w.WriteHeader(http.StatusAccepted)
		})}, rule{Name: "r", Limit: perMinute(1)})
		assert.Equal(t, http.StatusOK, s.get().Code)
		assert.Equal(t, http.StatusAccepted, s.get().Code)
	})
}

func TestLimitingGoesOnWhileTheStoreFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, failures := newStore(t, 0), 0
		s := newSite(t, config{Store: store, OnError: func(err error) {
			assert.ErrorIs(t, err, errDown)
			failures++
		}}, rule{Name: "a", Limit: perMinute(5)}, rule{Name: "b", Limit: perMinute(9)})

		store.down.Store(true)
		assert.Equal(t, 5, s.passed(20))
		assert.Equal(t, 20, failures)
		assert.Equal(t, sluice.Stats{Admitted: 5, Refused: 15, Failed: 20}, s.Stats()["a"])

		store.down.Store(false)
		time.Sleep(time.Minute)
		assert.Equal(t, 5, s.passed(20))
		assert.Equal(t, uint64(5), store.Stats().Admitted, "the Store decides again")
	})
}

func TestAFullStoreRefusesNewClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told error
		s := newSite(t, config{Store: newStore(t, 1), OnError: func(err error) { told = err }}, rule{Name: "r", Limit: perMinute(5), MaxWait: time.Hour})
		assert.Equal(t, 1, s.passed(1, "Peer: 192.0.2.1:1"))
		refused := s.get("Peer: 192.0.2.2:1")
		assert.Equal(t, http.StatusTooManyRequests, refused.Code)
		assert.Equal(t, "1", refused.Header().Get("Retry-After"))
		require.ErrorIs(t, told, sluice.ErrFull)
		assert.Equal(t, 4, s.passed(4, "Peer: 192.0.2.1:1"))
	})
}

func TestADeadRequestCostsNothing(t *testing.T) {
	s := newSite(t, config{Store: newStore(t, 0), OnError: func(err error) { t.Error(err) }}, rule{Name: "r", Limit: perMinute(1)})
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	assert.Equal(t, http.StatusServiceUnavailable, s.serve(request("GET /").WithContext(ctx)).Code)
	assert.Equal(t, 1, s.passed(1))
}

func TestSetRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: perMinute(3)})
		set := func(l sluice.Limit) error { return s.SetRules([]rule{{Name: "r", Limit: l}}) }
		assert.Equal(t, 3, s.passed(9))
		require.NoError(t, set(perMinute(5)))
		assert.Equal(t, 2, s.passed(9), "the count survives")
		require.ErrorIs(t, set(sluice.Limit{}), sluice.ErrInvalid)
		assert.Zero(t, s.passed(9), "the old rules remain")
		require.NoError(t, set(bucket(1, 4)))
		assert.Equal(t, 4, s.passed(9), "another algorithm")
		require.NoError(t, set(perMinute(0)))
		assert.Zero(t, s.passed(9), "paused")
		assert.Equal(t, uint64(9), s.Stats()["r"].Admitted)

		s.Close()
		require.ErrorIs(t, set(perMinute(1)), sluice.ErrClosed)
		assert.Equal(t, http.StatusServiceUnavailable, s.get().Code)
		assert.Equal(t, uint64(9), s.Stats()["r"].Admitted)
	})
}

func TestTheCountIsExactWhileRulesAreSwapped(t *testing.T) {
	quota := rule{Name: "quota", Key: global, Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(500)}}
	other := rule{Name: "other", Pattern: "/", Limit: bucket(1e6, 1e6)}
	s := newSite(t, config{}, quota)
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range 100 {
				admitted.Add(int64(s.passed(2)))
				assert.NoError(t, s.SetRules([]rule{other, quota}[i%2:]))
			}
		})
	}
	wg.Wait()
	assert.Equal(t, int64(500), admitted.Load())
	assert.Equal(t, sluice.Stats{Admitted: 500, Refused: 1100}, s.Stats()["quota"])
}

func TestBadSettingsAreNamed(t *testing.T) {
	ok := perMinute(1)
	for field, c := range map[string]config{
		"Name: required":     {Rules: []rule{{Limit: ok}}},
		"Name: an earlier":   {Rules: []rule{{Name: "r", Limit: ok}, {Name: "r", Limit: ok}}},
		"Algorithm":          {Rules: []rule{{Name: "r"}}},
		"Rate":               {Rules: []rule{{Name: "r", Limit: perMinute(0)}}},
		"Burst":              {Rules: []rule{{Name: "r", Limit: bucket(1, 0)}}},
		"a nil *meter.Store": {Store: (*meter.Store)(nil)},
		"MaxWait":            {Rules: []rule{{Name: "r", Limit: ok, MaxWait: -1}}},
		"Pattern":            {Rules: []rule{{Name: "r", Limit: ok, Pattern: "login"}}},
		"TrustedProxies[0]":  {TrustedProxies: []netip.Prefix{{}}},
	} {
		_, err := httplimit.New(c)
		require.ErrorIs(t, err, sluice.ErrInvalid, field)
		assert.ErrorContains(t, err, field)
	}
}

func TestASlidingWindowAdmitsAnEvenClientAt95Percent(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		s := newSite(t, c, rule{Name: "r", Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(300)}})
		for range 5 * 285 {
			s.get()
			time.Sleep(time.Minute / 285)
		}
		assert.Equal(t, uint64(5*285), s.Stats()["r"].Admitted)
	})
}
