package sluice_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

var errStoreDown = errors.New("the store is down")

// flakyStore counts calls, and fails those made between downAt and upAt.
type flakyStore struct {
	*meter.Store
	calls        int
	downAt, upAt time.Time
	hang         time.Duration // before each failure
}

func (s *flakyStore) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	if s.calls++; !time.Now().Before(s.downAt) && time.Now().Before(s.upAt) {
		time.Sleep(s.hang)
		return sluice.Decision{}, errStoreDown
	}
	return s.Store.Take(ctx, c)
}

// keyScene is a KeyLimiter in a bubble.
type keyScene struct {
	*sluice.KeyLimiter
	t       *testing.T
	store   *flakyStore
	start   time.Time
	waiters sync.WaitGroup
}

func playKeyScene(t *testing.T, l sluice.Limit, script func(*keyScene)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := meter.NewStore(meter.StoreConfig{})
		require.NoError(t, err)
		defer store.Close()
		s := &keyScene{t: t, store: &flakyStore{Store: store}, start: time.Now()}
		s.KeyLimiter, err = sluice.ForKey(s.store, "k", l)
		require.NoError(t, err)
		defer s.waiters.Wait()
		script(s)
	})
}

// expect starts a WaitN that must return want at the given time of the scene.
func (s *keyScene) expect(ctx context.Context, n int, want error, at time.Duration) {
	s.waiters.Go(func() {
		err := s.WaitN(ctx, n)
		assert.Equal(s.t, at, time.Since(s.start))
		assert.ErrorIs(s.t, err, want)
	})
	synctest.Wait()
}

func TestForKeyRejectsBadSettings(t *testing.T) {
	for field, l := range map[string]sluice.Limit{
		"Algorithm": {},
		"Rate":      storetest.Limit(sluice.SlidingLog, 0, time.Second),
		"Burst":     {Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1)},
	} {
		_, err := sluice.ForKey(&flakyStore{}, "k", l)
		require.ErrorIs(t, err, sluice.ErrInvalid)
		require.ErrorContains(t, err, field)
	}
	_, err := sluice.ForKey(nil, "k", storetest.Limit(sluice.SlidingLog, 1, time.Second))
	require.ErrorIs(t, err, sluice.ErrInvalid)
}

func TestKeyLimiterServesInOrderWithoutPolling(t *testing.T) {
	for _, a := range storetest.Algorithms() {
		playKeyScene(t, storetest.Limit(a, 2, time.Second), func(s *keyScene) {
			for i := range 20 {
				s.expect(context.Background(), 2, nil, time.Duration(i)*time.Second)
			}
			s.waiters.Wait()
			assert.Equal(s.t, 1+2*19, s.store.calls, a)
		})
	}
}

func TestKeyLimiterFailedCallsCostNothing(t *testing.T) {
	playKeyScene(t, storetest.Limit(sluice.TokenBucket, 10, 10*time.Second), func(s *keyScene) {
		live := context.Background()
		brief, cancel := context.WithTimeout(live, time.Second/2)
		defer cancel()
		dead, kill := context.WithCancel(live)
		kill()

		s.expect(dead, 1, context.Canceled, 0)
		s.expect(live, 10, nil, 0)
		s.expect(brief, 10, context.DeadlineExceeded, time.Second/2)
		s.expect(brief, 1, context.DeadlineExceeded, time.Second/2)
		s.expect(live, 0, nil, 0)
		s.expect(live, -1, sluice.ErrInvalid, 0)
		s.expect(live, 1, nil, time.Second)
		s.waiters.Wait()
	})
}

func TestKeyLimiterRidesOutAShortOutage(t *testing.T) {
	playKeyScene(t, storetest.Limit(sluice.SlidingLog, 1, time.Second), func(s *keyScene) {
		for range 3 { // longer than a minute in all
			s.store.upAt = time.Now().Add(50 * time.Second)
			require.NoError(s.t, s.Wait(context.Background()))
			assert.WithinRange(s.t, time.Now(), s.store.upAt, s.store.upAt.Add(time.Second))
		}
		assert.Less(s.t, s.store.calls, 200)
	})
}

func TestKeyLimiterGivesEachWaiterAMinuteOfAnOutage(t *testing.T) {
	playKeyScene(t, storetest.Limit(sluice.SlidingLog, 1, time.Hour), func(s *keyScene) {
		ctx := context.Background()
		s.store.downAt, s.store.upAt = s.start.Add(time.Minute), s.start.Add(24*time.Hour)
		s.expect(ctx, 1, nil, 0)
		for range 5 {
			s.expect(ctx, 1, errStoreDown, time.Hour+time.Minute)
		}
		time.Sleep(time.Hour + 30*time.Second)
		s.expect(ctx, 1, errStoreDown, time.Hour+90*time.Second)
		time.Sleep(time.Hour - 30*time.Second)
		s.expect(ctx, 1, errStoreDown, 2*time.Hour+time.Minute)
	})
}

func TestKeyLimiterFailsALongLineTogetherWhenTheStoreHangs(t *testing.T) {
	playKeyScene(t, storetest.Limit(sluice.SlidingLog, 1, time.Hour), func(s *keyScene) {
		s.store.upAt, s.store.hang = s.start.Add(time.Hour), time.Minute
		for range 100 {
			s.expect(context.Background(), 1, errStoreDown, 2*time.Minute+10*time.Millisecond)
		}
		time.Sleep(time.Hour)
		s.expect(context.Background(), 1, nil, time.Hour)
	})
}

func TestKeyLimiterReportsAClosedStoreAtOnce(t *testing.T) {
	playKeyScene(t, storetest.Limit(sluice.SlidingLog, 1, time.Second), func(s *keyScene) {
		s.store.Close()
		s.expect(context.Background(), 1, sluice.ErrClosed, 0)
	})
}
