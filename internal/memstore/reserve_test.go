package memstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

func TestNotesAndPausesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(100)
		defer s.Close()
		keptAfter := func(d time.Duration) (kept int) {
			time.Sleep(d)
			synctest.Wait()
			for i := range s.shards {
				s.shards[i].mu.Lock()
				kept += s.shards[i].notes.n + s.shards[i].pauses.n
				s.shards[i].mu.Unlock()
			}
			return kept
		}
		l := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(5)}
		for _, key := range []string{"kept", "refunded"} {
			c := sluice.Claim{Key: key, Limit: l}
			booked, err := limit.Decide(t.Context(), s, limit.Mode{Refundable: true}, []sluice.Claim{c}, make([]sluice.Decision, 1))
			require.NoError(t, err)
			if key == "refunded" {
				require.NoError(t, limit.Refund(t.Context(), s, c, booked.Start))
			}
		}
		pause := reserve.Waiter{ID: 1, Tier: 1, Scopes: []reserve.Scope{{Key: "paused"}}, Pause: time.Minute}
		require.NoError(t, s.Reserve(t.Context(), &reserve.Request{Waiter: pause}, new(reserve.Reply)))
		assert.Equal(t, 2, keptAfter(2*time.Second))
		assert.Equal(t, 1, keptAfter(time.Minute))
		assert.Zero(t, keptAfter(time.Hour))
		assert.Zero(t, s.Len())
	})
}
