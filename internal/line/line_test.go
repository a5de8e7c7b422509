package line_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/testkit/quotatest"
)

// The tests of KeyLimiter and Quota cover the rest of this package.

type scene struct {
	line.Line
	mu    sync.Mutex
	start time.Time
}

func open(t *testing.T, store sluice.Store) *scene {
	s := &scene{start: time.Now()}
	limit := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1), Burst: 1}
	s.Init(&s.mu, line.Config{
		Store: line.Open(store), Key: "k", Limits: []booking.Limit{booking.LimitOf(limit)},
		FailFast: true,
	})
	t.Cleanup(func() { time.Sleep(time.Second) })
	return s
}

func (s *scene) wait(latest time.Duration) (*line.Ticket, error) {
	t := &line.Ticket{Cost: []int64{1}, Latest: s.start.Add(latest)}
	s.mu.Lock()
	return t, s.Wait(context.Background(), t)
}

func TestATicketThatCannotStartInTimeIsTurnedAway(t *testing.T) {
	for _, plain := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			store := sluice.Store(quotatest.Memory(t))
			if plain {
				store = struct{ sluice.Store }{store}
			}
			s := open(t, store)
			_, err := s.wait(0)
			require.NoError(t, err)
			ticket, err := s.wait(time.Second - 1)
			require.ErrorIs(t, err, line.ErrTooLate)
			assert.Equal(t, booking.Count{Wait: time.Second, ResetAfter: time.Second}, ticket.Count)
			assert.Zero(t, time.Since(s.start))

			ticket, err = s.wait(time.Second)
			require.NoError(t, err)
			s.mu.Lock()
			s.Return(ticket)
			s.mu.Unlock()
			_, err = s.wait(time.Second)
			require.NoError(t, err, "the returned charge goes to the next")
			synctest.Wait()
			s.mu.Lock()
			assert.False(t, s.Busy())
			s.mu.Unlock()
		})
	}
}

func TestFailFastReportsTheFirstFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far := quotatest.NewFar(quotatest.Memory(t), time.Millisecond)
		s := open(t, far)
		far.Down.Store(true)
		_, err := s.wait(time.Hour)
		require.ErrorIs(t, err, quotatest.ErrDown)
		far.Down.Store(false)
		_, err = s.wait(time.Hour)
		require.NoError(t, err)
		assert.Equal(t, 2*time.Millisecond, time.Since(s.start))
	})
}
