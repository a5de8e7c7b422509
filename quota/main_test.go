package quota_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var (
	bg         = context.Background()
	errRefused = errors.New("429")
	tokens     = quotatest.Tokens
	nothing    = quotatest.Nothing
)

// scene is a Quota in a bubble.
type scene struct {
	*quota.Quota
	t       *testing.T
	start   time.Time
	callers sync.WaitGroup
}

func open(t *testing.T, limits string, c quota.Config) *quota.Quota {
	c.Key = "api"
	require.NoError(t, c.Limits.UnmarshalText([]byte(limits)))
	return quotatest.New(t, c)
}

// play runs a script twice, with no Store and on one in memory. The times are the same.
func play(t *testing.T, limits string, c quota.Config, script func(*scene)) {
	for _, where := range []string{"alone", "on a Store"} {
		t.Run(where, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if where != "alone" {
					c.Store = quotatest.Memory(t)
				}
				s := &scene{Quota: open(t, limits, c), t: t, start: time.Now()}
				defer s.callers.Wait()
				script(s)
			})
		})
	}
}

var noMargin = quota.Config{Margin: -1}

func (s *scene) now() time.Duration { return time.Since(s.start) }

// expect starts a call that must end with want, at the given time of the scene.
func (s *scene) expect(ctx context.Context, cost quota.Cost, want error, at time.Duration) {
	s.t.Helper()
	s.callers.Go(func() {
		err := s.Do(ctx, cost, nothing)
		assert.Equal(s.t, at, s.now(), "a call of %v", cost)
		assert.ErrorIs(s.t, err, want)
	})
	synctest.Wait()
}

func (s *scene) within(d time.Duration) context.Context { return within(s.t, d) }

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	t.Cleanup(cancel)
	return ctx
}

// crowd has n goroutines repeat f until it fails, and waits for them.
func crowd(n int, f func(i int) error) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			for f(i) == nil {
				continue
			}
		})
	}
	wg.Wait()
}

// stores are the places where three Quotas can keep their counts. Nil: there is one Quota.
func stores() map[string]func(*testing.T) sluice.Store {
	far := func(d time.Duration) func(*testing.T) sluice.Store {
		return func(t *testing.T) sluice.Store { return quotatest.NewFar(quotatest.Memory(t), d) }
	}
	return map[string]func(*testing.T) sluice.Store{
		"alone":      func(*testing.T) sluice.Store { return nil },
		"in memory":  func(t *testing.T) sluice.Store { return quotatest.Memory(t) },
		"near":       far(ms / 4),
		"20 ms away": far(20 * ms),
	}
}

// fleet opens three Quotas on a Store, or with none, one Quota three times.
func fleet(t *testing.T, limits string, c quota.Config) []*quota.Quota {
	q := open(t, limits, c)
	if c.Store == nil {
		return []*quota.Quota{q, q, q}
	}
	return []*quota.Quota{q, open(t, limits, c), open(t, limits, c)}
}

// everywhere runs a test on each of the stores.
func everywhere(t *testing.T, test func(*testing.T, sluice.Store)) {
	for name, store := range stores() {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, store(t)) }) })
	}
}
