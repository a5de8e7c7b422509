package httplimit_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNewRulesReachTheHeld(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c, rule{Name: "r", Limit: perMinute(1), MaxWait: time.Hour})
		tl.send(6)
		time.Sleep(time.Second)
		require.NoError(t, tl.SetRules([]rule{{Name: "r", Limit: bucket(1, 1), MaxWait: time.Hour}}))
		time.Sleep(2500 * time.Millisecond)
		require.NoError(t, tl.SetRules(nil))
		assert.Equal(t, []string{"200 at 0s", "200 at 1s", "200 at 2s", "200 at 3s", "200 at 3.5s", "200 at 3.5s"}, tl.results())
	})
}

func TestNewRulesReleaseThoseBehindOneWhoStays(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		r := rule{Name: "r", Limit: perMinute(1), MaxWait: time.Hour}
		tl := newTimeline(t, c, r)
		tl.send(2)
		tl.send(1, "Exempt: yes")
		tl.send(2)
		time.Sleep(time.Second)
		r.Match = func(r *http.Request) bool { return r.Header.Get("Exempt") == "" }
		require.NoError(t, tl.SetRules([]rule{r}))
		assert.Equal(t, []string{"200 at 0s", "200 at 1m0s", "200 at 1s", "200 at 2m0s", "200 at 3m0s"}, tl.results())
	})
}

func TestALongerMaxWaitReachesTheWholeLine(t *testing.T) {
	onEachStore(t, func(t *testing.T, c config) {
		tl := newTimeline(t, c, rule{Name: "r", Limit: perMinute(3), MaxWait: 30 * time.Second})
		for _, gap := range []time.Duration{20, 20, 0} {
			tl.passed(1)
			time.Sleep(gap * time.Second)
		}
		tl.send(3)
		require.NoError(t, tl.SetRules([]rule{{Name: "r", Limit: perMinute(3), MaxWait: time.Hour}}))
		assert.Equal(t, []string{"200 at 1m0s", "200 at 1m20s", "200 at 1m40s"}, tl.results())
	})
}

func TestALineKeepsItsOrderThroughANewRateOnADistantStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		store.delay = 100 * time.Millisecond
		tl := newTimeline(t, config{Store: store}, rule{Name: "r", Limit: perMinute(1), MaxWait: time.Hour})
		for range 30 {
			tl.send(1)
			time.Sleep(time.Second)
		}
		require.NoError(t, tl.SetRules([]rule{{Name: "r", Limit: bucket(1, 1), MaxWait: time.Hour}}))
		time.Sleep(time.Second / 2)
		tl.send(1)
		var last time.Duration
		for _, answer := range tl.results() {
			at, err := time.ParseDuration(strings.TrimPrefix(answer, "200 at "))
			require.NoError(t, err)
			require.Greater(t, at, last)
			last = at
		}
	})
}
