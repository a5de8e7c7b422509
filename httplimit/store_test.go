package httplimit_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func peer(i int) string { return fmt.Sprintf("Peer: 198.51.%d.%d:1", i/256, i%256) }

func TestInventedKeysLockNobodyOut(t *testing.T) {
	for _, shadow := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var reports []error
			s := newSite(t, config{Store: newStore(t, 1000), OnError: func(err error) { reports = append(reports, err) }},
				rule{Name: "keyed", Pattern: "/{$}", Key: byHeader("Key"), Limit: perMinute(5), Shadow: shadow},
				rule{Name: "users", Pattern: "/user", Key: byHeader("User"), Limit: perMinute(1)},
				rule{Name: "all", Pattern: "/all", Key: global, Limit: perMinute(3)})
			require.Equal(t, 2, s.passed(2, "Key: known"))
			for i := range 5000 {
				s.get(fmt.Sprint("Key: ", i))
			}
			assert.Less(t, s.Stats()["keyed"].Admitted, uint64(930))
			require.Len(t, reports, 1)
			require.ErrorIs(t, reports[0], sluice.ErrFull)
			require.ErrorContains(t, reports[0], `"keyed"`)

			var overall int
			for i := range 8 {
				assert.Equal(t, http.StatusOK, s.serve(request("GET /user", fmt.Sprint("User: ", i))).Code, "a rule with few keys keeps them")
			}
			for i := range 70 {
				assert.Equal(t, 1, s.passed(1, peer(i), fmt.Sprint("Key: new", i)))
				if i > 60 && s.serve(request("GET /all", peer(i))).Code == http.StatusOK {
					overall++
				}
			}
			assert.Equal(t, 3, overall, "a global rule stays global")
			if !shadow {
				assert.Equal(t, 3, s.passed(9, "Key: known"), "a key keeps its count")
				time.Sleep(2 * time.Minute)
				assert.Equal(t, 10, s.passed(9, "Key: a")+s.passed(9, "Key: b"), "there is room again")
			}
		})
	}
}

func TestAStallGivesNobodyAFreshQuota(t *testing.T) {
	for limit, back := range map[sluice.Limit]time.Duration{
		perMinute(5): time.Minute,
		{Algorithm: sluice.FixedWindow, Rate: sluice.PerMinute(5)}:           time.Minute,
		{Algorithm: sluice.TokenBucket, Rate: sluice.PerMinute(1), Burst: 5}: time.Minute,
	} {
		synctest.Test(t, func(t *testing.T) {
			store, start := newStore(t, 0), time.Now()
			r := rule{Name: "r", Key: byHeader("Key"), Limit: limit}
			one, two := newSite(t, config{Store: store}, r), newSite(t, config{Store: store}, r)
			require.Equal(t, 5, one.passed(5, "Key: spent"))
			require.Equal(t, 2, one.passed(2, "Key: begun"))
			time.Sleep(30 * time.Second)
			require.Zero(t, two.passed(1, "Key: spent"))

			store.down.Store(true)
			assert.Zero(t, one.passed(9, "Key: spent")+two.passed(9, "Key: spent"), limit)
			assert.Equal(t, 3, one.passed(9, "Key: begun"), limit)
			assert.Equal(t, 5, one.passed(9, "Key: new"), limit)

			wait, err := time.ParseDuration(two.get("Key: spent").Header().Get("Retry-After") + "s")
			require.NoError(t, err)
			time.Sleep(wait)
			assert.Equal(t, 1, two.passed(1, "Key: spent"), limit)
			assert.InDelta(t, back, time.Since(start), float64(30*time.Second), limit)
			time.Sleep(10 * time.Minute)
			assert.Equal(t, 5, one.passed(9, "Key: spent"), limit)
		})
	}
}

func TestAStallRemembersARefund(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newRemote(t, 0)
		s := newSite(t, config{Store: store}, rule{Name: "r", Limit: perMinute(1), Count: failed})
		require.Equal(t, 1, s.passed(1))
		store.down.Store(true)
		assert.Equal(t, 1, s.logins(3, http.StatusUnauthorized, false))
	})
}

// telling is a Store whose errors name the key.
type telling struct{ sluice.Store }

func (telling) Take(_ context.Context, c sluice.Claim) (sluice.Decision, error) {
	return sluice.Decision{}, fmt.Errorf("[%s]", c.Key)
}

func TestAStoreSeesAddressesButNoKeys(t *testing.T) {
	var told error
	s := newSite(t, config{Store: telling{}, OnError: func(err error) { told = err }}, rule{Name: "r", Key: byHeader("Key"), Limit: perMinute(1)})
	for key, want := range map[string]string{
		"":                           `\[r:ip:192.0.2.1\]`,
		"global":                     `\[r:key:global\]`,
		"secret":                     `\[r:hash:4f1bf91826dcb5b0732bed422c9d6400\]`,
		strings.Repeat("secret", 40): `\[:hash:[0-9a-f]{32}\]`,
	} {
		s.get("Key: " + key)
		assert.Regexp(t, want, told.Error())
	}
}
