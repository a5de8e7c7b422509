package httplimit_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
)

// timeline sends requests in the background, one after another, and notes how and
// when each was answered.
type timeline struct {
	site
	start   time.Time
	answers []*string
	wg      sync.WaitGroup
}

// onEachStore runs a test in a bubble, once for each way in which requests wait.
func onEachStore(t *testing.T, test func(*testing.T, config)) {
	for name, store := range map[string]func(*testing.T) sluice.Store{
		"no Store": func(*testing.T) sluice.Store { return nil },
		"ours":     func(t *testing.T) sluice.Store { return newStore(t, 0).Store },
		"remote":   func(t *testing.T) sluice.Store { return newRemote(t, 0) },
		"a user's": func(t *testing.T) sluice.Store { return struct{ sluice.Store }{newStore(t, 0)} },
		"failing":  func(t *testing.T) sluice.Store { r := newRemote(t, 0); r.down.Store(true); return r },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, config{Store: store(t)}) })
		})
	}
}

func newTimeline(t *testing.T, c config, rules ...rule) *timeline {
	return &timeline{site: newSite(t, c, rules...), start: time.Now()}
}

// send returns a function with which the client hangs up.
func (tl *timeline) send(n int, headers ...string) func() {
	ctx, hangUp := context.WithCancel(context.Background())
	for range n {
		answer := new(string)
		tl.answers = append(tl.answers, answer)
		tl.wg.Go(func() {
			w := tl.serve(request("GET /", headers...).WithContext(ctx))
			*answer = fmt.Sprint(w.Code, " at ", time.Since(tl.start))
			if wait := w.Header().Get("Retry-After"); wait != "" {
				*answer += " retry " + wait
			}
		})
		synctest.Wait()
	}
	return hangUp
}

func (tl *timeline) results() (answers []string) {
	tl.wg.Wait()
	for _, a := range tl.answers {
		answers = append(answers, *a)
	}
	return answers
}

func TestHeldRequestsPassInOrderAndTheHopelessAreRefusedAtOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c, rule{Name: "r", Limit: bucket(1, 1), MaxWait: 3 * time.Second})
		tl.send(5)
		tl.send(1, "Peer: 192.0.2.9:1")
		assert.Equal(t, 3, tl.Stats()["r"].Waiting)
		assert.Equal(t, []string{"200 at 0s", "200 at 1s", "200 at 2s", "200 at 3s", "429 at 0s retry 4", "200 at 0s"}, tl.results())
		stats := tl.Stats()["r"]
		assert.Equal(t, sluice.Stats{Admitted: 5, Refused: 1, Waited: 6 * time.Second, Failed: stats.Failed}, stats)
	})
}

func TestAWindowReleasesManyAtTheDeadline(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c, rule{Name: "r", Limit: perMinute(3), MaxWait: time.Minute})
		tl.passed(3)
		tl.send(4)
		assert.Equal(t, []string{"200 at 1m0s", "200 at 1m0s", "200 at 1m0s", "429 at 0s retry 120"}, tl.results())
	})
}

func TestNobodyIsHeldPastMaxWait(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c, rule{Name: "r", Limit: perMinute(2), MaxWait: 20 * time.Second})
		tl.passed(1)
		time.Sleep(50 * time.Second)
		tl.passed(1)
		tl.send(2)
		answers := tl.results()
		assert.Equal(t, "200 at 1m0s", answers[0])
		assert.Contains(t, []string{"429 at 50s retry 60", "429 at 1m0s retry 50"}, answers[1], "at once if the Store books, or else in its turn")
	})
}

func TestANewcomerCannotTakeWhatCameDueForTheHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		tl := newTimeline(t, config{Store: store}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: time.Minute})
		tl.send(2)
		before := store.calls.Load()
		tl.send(20)
		assert.Equal(t, before, store.calls.Load(), "they line up without asking")
		assert.Equal(t, "200 at 21s", tl.results()[21])
		assert.LessOrEqual(t, store.calls.Load()-before, int64(2*21), "only the first in line asks")
	})
}

func TestAHeldRequestKeepsItsBodyAndItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: time.Second})
		s.passed(1)
		for want, body := range map[string]io.Reader{
			"hello <nil>": strings.NewReader("hello"),
			"he timeout":  iotest.TimeoutReader(strings.NewReader("he")), // fails only once
		} {
			r := httptest.NewRequest(http.MethodPost, "/", body)
			r.ContentLength = 5
			var got string
			s.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				text, err := io.ReadAll(r.Body)
				got = fmt.Sprintf("%s %v", text, err)
			})).ServeHTTP(httptest.NewRecorder(), r)
			assert.Equal(t, want, got)
		}
	})
}

func TestTheNumberHeldIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, config{}, rule{Name: "r", Key: byHeader("Key"), Limit: bucket(1, 1), MaxWait: time.Hour})
		for key := range 10 {
			for range 1030 {
				go s.get(fmt.Sprint("Key: ", key))
			}
			synctest.Wait()
			assert.Equal(t, min(1024*(key+1), 10_000), s.Stats()["r"].Waiting)
		}
		s.Close()
		synctest.Wait()
		assert.Equal(t, sluice.Stats{Admitted: 10, Refused: 290, Dropped: 10_000}, s.Stats()["r"])
	})
}

func TestTheSmallestMaxWaitOfThoseThatRefuseCounts(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c,
			rule{Name: "patient", Key: global, Limit: bucket(1, 1), MaxWait: time.Hour},
			rule{Name: "strict", Key: byHeader("User"), Limit: bucket(2, 1)})
		tl.send(2, "User: a")
		tl.send(1, "User: b")
		assert.Equal(t, []string{"200 at 0s", "429 at 0s retry 1", "200 at 1s"}, tl.results())
	})
}

func TestOneThatAnotherRuleRefusesTakesNoPlace(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c,
			rule{Name: "all", Key: global, Limit: bucket(1, 1), MaxWait: 2 * time.Second},
			rule{Name: "user", Key: byHeader("User"), Limit: perMinute(1)})
		for _, user := range []string{"a", "b", "a", "a", "c"} {
			tl.send(1, "User: "+user)
		}
		assert.Equal(t, []string{"200 at 0s", "200 at 1s", "429 at 0s retry 60", "429 at 0s retry 60", "200 at 2s"}, tl.results())
	})
}

func TestACheapRequestWaitsBehindACostlyOneAndIsChargedOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		cost := func(r *http.Request) int { return len(r.Header.Get("Cost")) }
		tl := newTimeline(t, c,
			rule{Name: "bytes", Limit: bucket(1, 3), Cost: cost, MaxWait: time.Minute},
			rule{Name: "calls", Limit: perMinute(3)})
		tl.send(2, "Cost: xxx")
		time.Sleep(2 * time.Second)
		tl.send(1, "Cost: x")
		assert.Equal(t, []string{"200 at 0s", "200 at 3s", "200 at 4s"}, tl.results())
	})
}

func TestALineGetsTheFullRateFromADistantStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		store.delay = 10 * time.Millisecond // one call at a time would give 100/s
		s := newSite(t, config{Store: store}, rule{Name: "r", Limit: bucket(1000, 50), MaxWait: 500 * time.Millisecond})
		var wg sync.WaitGroup
		for range 4000 {
			wg.Go(func() { s.get() })
			time.Sleep(time.Second / 2000)
		}
		assert.InDelta(t, 2000, s.Stats()["r"].Admitted, 50)
		wg.Wait()
	})
}

func TestOneHeldByAnotherRuleDoesNotBlockTheLine(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c,
			rule{Name: "all", Key: global, Limit: bucket(1, 1), MaxWait: time.Hour},
			rule{Name: "user", Key: byHeader("User"), Limit: perMinute(1), MaxWait: time.Hour})
		tl.send(1, "User: x")
		tl.send(2, "User: a")
		tl.send(1, "User: b")
		assert.Equal(t, []string{"200 at 0s", "200 at 1s", "200 at 1m1s", "200 at 2s"}, tl.results())
	})
}

func TestOneThatAnotherRuleRefusesAtItsTurnSpendsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c,
			rule{Name: "slow", Match: func(r *http.Request) bool { return r.Header.Get("Slow") != "" }, Limit: bucket(1, 1), MaxWait: time.Minute},
			rule{Name: "user", Key: byHeader("User"), Limit: perMinute(1)})
		tl.send(1, "Slow: 1", "User: x")
		tl.send(1, "Slow: 1", "User: a")
		tl.send(1, "User: a")
		tl.send(1, "Slow: 1", "User: b")
		answers := tl.results()
		assert.Contains(t, answers[1], "429 at")
		assert.Equal(t, []string{"200 at 0s", "200 at 1s"}, answers[2:])
	})
}

func TestServersOnOneStoreTakeTurnsAndGetTheFullRateAtBurstOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := config{Store: newRemote(t, 10*time.Millisecond)}, rule{Name: "r", Limit: bucket(200, 1), MaxWait: time.Second}
		sites := []site{newSite(t, c, r), newSite(t, c, r)}
		var wg sync.WaitGroup
		for i := range 4000 {
			wg.Go(func() { sites[i%2].get() })
			time.Sleep(time.Second / 400)
		}
		one, two := sites[0].Stats()["r"].Admitted, sites[1].Stats()["r"].Admitted
		assert.InDelta(t, 1980, one+two, 21)
		assert.Greater(t, min(one, two), uint64(400), "whoever asks first in a round may get a run, but neither starves")
		wg.Wait()
	})
}

func TestALineKeepsItsOrderAndRateThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newRemote(t, 0)
		tl := newTimeline(t, config{Store: store}, rule{Name: "r", Limit: bucket(1, 1), MaxWait: time.Hour})
		tl.send(10)
		time.Sleep(5500 * time.Millisecond)
		store.down.Store(true)
		tl.send(10)
		time.Sleep(10 * time.Second)
		store.down.Store(false)
		tl.send(10)
		time.Sleep(5 * time.Second)
		booked := store.booked.Load()
		var times []time.Duration
		for _, answer := range tl.results() {
			at, err := time.ParseDuration(strings.TrimPrefix(answer, "200 at "))
			require.NoError(t, err)
			times = append(times, at)
		}
		assert.IsNonDecreasing(t, times)
		assert.InDelta(t, 29*time.Second, times[29], float64(time.Second), "neither count knows the other's last token")
		assert.Equal(t, booked, store.booked.Load(), "all were booked once the Store was back")
	})
}

// mute is a Store that refuses, and does not say for how long.
type mute struct{ sluice.Store }

func (mute) Take(context.Context, sluice.Claim) (sluice.Decision, error) {
	return sluice.Decision{}, nil
}

func TestARefusalThatNamesNoTimeIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tl := newTimeline(t, config{Store: mute{}}, rule{Name: "r", Limit: perMinute(1), MaxWait: time.Hour})
		tl.send(1)
		assert.Equal(t, []string{"429 at 0s retry 1"}, tl.results())
	})
}

func TestWaitedNeverTurnsNegative(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const decade = 10 * 365 * 24 * time.Hour
		limit := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.Rate{N: 30, Per: decade}}
		tl := newTimeline(t, config{}, rule{Name: "r", Limit: limit, MaxWait: decade})
		tl.send(60)
		tl.results()
		assert.Equal(t, time.Duration(30*uint64(decade)-1<<63), tl.Stats()["r"].Waited)
	})
}

func TestHoldingUnderContentionLosesNobodyAndStaysUnderTheLimit(t *testing.T) {
	rules := []rule{
		{Name: "all", Key: global, Limit: bucket(2000, 10), MaxWait: 20 * time.Millisecond},
		{Name: "user", Key: byHeader("User"), Limit: bucket(900, 2), MaxWait: 10 * time.Millisecond},
	}
	s, start := newSite(t, config{}, rules...), time.Now()
	var wg sync.WaitGroup
	for g := range 32 {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(g)))
			for range 30 {
				ctx, cancel := context.WithTimeout(context.Background(), time.Duration(random.IntN(15))*time.Millisecond)
				s.serve(request("GET /", fmt.Sprint("User: ", g%3)).WithContext(ctx))
				cancel()
				if random.IntN(20) == 0 {
					assert.NoError(t, s.SetRules(rules))
				}
			}
		})
	}
	wg.Wait()
	stats := s.Stats()
	assert.Zero(t, stats["all"].Waiting+stats["user"].Waiting)
	assert.LessOrEqual(t, float64(stats["all"].Admitted), 10+2000*time.Since(start).Seconds())
}

func TestAHeldRequestKeepsItsRulesAndItsTime(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c, rule{Name: "r", Limit: perMinute(1), MaxWait: time.Hour})
		tl.send(3)
		require.NoError(t, tl.SetRules(nil))
		tl.send(1)
		assert.Equal(t, []string{"200 at 0s", "200 at 1m0s", "200 at 2m0s", "200 at 0s"}, tl.results())
	})
}

func TestARateOfZeroHoldsNobody(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c)
		require.NoError(t, tl.SetRules([]rule{{Name: "r", Limit: perMinute(0), MaxWait: time.Hour}}))
		tl.send(1)
		assert.Equal(t, []string{"429 at 0s retry 60"}, tl.results())
	})
}

// If requests were booked on one rule and then refused by another, those starts would be lost.
func TestOverlappingRulesUseTheWholeLimitUnderAFlood(t *testing.T) {
	for _, userWait := range []time.Duration{0, time.Second} {
		onEachStore(t, func(t *testing.T, c config) {
			s := newSite(t, c,
				rule{Name: "all", Key: global, Limit: bucket(50, 1), MaxWait: time.Second},
				rule{Name: "user", Key: byHeader("User"), Limit: bucket(5, 2), MaxWait: userWait})
			var wg sync.WaitGroup
			for i := range 800 {
				user := i * (i % 2) // every other request is from user 0
				wg.Go(func() { s.get(fmt.Sprint("User: ", user)) })
				time.Sleep(time.Second / 200)
			}
			assert.InDelta(t, 198, s.Stats()["all"].Admitted, 5)
			wg.Wait()
		})
	}
}

func TestAClientThatHangsUpIsRefunded(t *testing.T) {
	for _, limit := range []sluice.Limit{bucket(1, 1), {Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(1)}} {
		onEachStore(t, func(t *testing.T, c config) {
			tl := newTimeline(t, c, rule{Name: "r", Limit: limit, MaxWait: 3 * time.Second})
			tl.send(2)
			hangUp := tl.send(1)
			time.Sleep(time.Second / 2)
			hangUp()
			synctest.Wait()
			tl.send(1)
			assert.Equal(t, []string{"200 at 0s", "200 at 1s", "503 at 500ms", "200 at 2s"}, tl.results())
			assert.Equal(t, uint64(1), tl.Stats()["r"].Dropped)
		})
	}
}

func TestALooserLimitDoesNotWaitBehindATighterOneOnItsCount(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		byPriority := func(r *http.Request) sluice.Limit { return bucket(1, 1+len(r.Header.Get("Urgent"))) }
		tl := newTimeline(t, c, rule{Name: "r", Limit: bucket(1, 1), LimitFor: byPriority, MaxWait: time.Minute})
		tl.send(3)
		tl.send(1, "Urgent: 1")
		assert.Equal(t, []string{"200 at 0s", "200 at 2s", "200 at 3s", "200 at 0s"}, tl.results())
	})
}

// Twice as many come as the limit admits, so the line grows until its clients leave before their time.
func TestClientsWhoGiveUpBeforeMaxWaitDoNotWasteTheLimit(t *testing.T) {
	const perSecond, seconds = 4, 60
	for _, a := range storetest.Algorithms() {
		onEachStore(t, func(t *testing.T, c config) {
			s := newSite(t, c, rule{Name: "r", Limit: storetest.Limit(a, perSecond, time.Second), MaxWait: 10 * time.Second})
			var wg sync.WaitGroup
			for range 2 * perSecond * seconds {
				wg.Go(func() {
					ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second+time.Millisecond)
					defer cancel()
					s.serve(request("GET /").WithContext(ctx))
				})
				time.Sleep(time.Second / (2 * perSecond))
			}
			admitted := s.Stats()["r"].Admitted
			assert.GreaterOrEqual(t, admitted, uint64(perSecond*seconds*9/10), a)
			assert.LessOrEqual(t, admitted, uint64(perSecond*(seconds+1)), a)
			wg.Wait()
		})
	}
}
