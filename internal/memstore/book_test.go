package memstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
)

func TestLinesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(100)
		defer s.Close()
		linesAfter := func(d time.Duration) (lines int) {
			time.Sleep(d)
			synctest.Wait()
			for i := range s.shards {
				s.shards[i].mu.Lock()
				lines += s.shards[i].lines.Len()
				s.shards[i].mu.Unlock()
			}
			return lines
		}
		l := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(5)}
		for _, key := range []string{"kept", "refunded"} {
			var tab booking.Tab
			_, err := s.TakeAll(tab.Open(t.Context()), []sluice.Claim{{Key: key, Limit: l}})
			require.NoError(t, err)
			if key == "refunded" {
				require.NoError(t, tab.Refund(t.Context(), 0))
			}
		}
		require.NoError(t, s.Book(t.Context(), &booking.Request{Key: "paused", Pause: time.Minute}, new(booking.Reply)))
		assert.Equal(t, 2, linesAfter(2*time.Second))
		assert.Equal(t, 1, linesAfter(time.Minute))
		assert.Zero(t, linesAfter(time.Hour))
		assert.Zero(t, s.Len())
	})
}
