package filelimit_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/storetest"
)

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "limits") }

func open(t testing.TB, path string) *filelimit.Store {
	t.Helper()
	s, err := filelimit.Open(path)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// claim is on a limit that gives nothing back during a test.
func claim(key string, quota int) sluice.Claim {
	return sluice.Claim{Key: key, Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.Rate{N: quota, Per: 1000 * time.Hour}}}
}

func take(t testing.TB, s sluice.Store, c sluice.Claim) sluice.Decision {
	t.Helper()
	d, err := s.Take(context.Background(), c)
	require.NoError(t, err)
	return d
}

func contents(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestStoreContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, storetest.Subject{New: func(t *testing.T) sluice.Store { return open(t, newPath(t)) }, Tick: time.Nanosecond})
}

func TestCountsOutliveTheStore(t *testing.T) {
	path := newPath(t)
	for want := 4; want >= 0; want-- {
		s := open(t, path)
		assert.Equal(t, want, take(t, s, claim("k", 5)).Remaining)
		s.Close()
		_, err := s.Take(context.Background(), claim("k", 5))
		require.ErrorIs(t, err, sluice.ErrClosed)
	}
	assert.False(t, take(t, open(t, path), claim("k", 5)).Allowed)
}

func TestEveryNameForAFileSharesItsCounts(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	if err := os.Symlink("limits", "link"); err != nil {
		t.Skip(err)
	}
	stores := []sluice.Store{open(t, "link"), open(t, "limits"), open(t, filepath.Join(folder, "link"))}
	t.Chdir(t.TempDir())
	for i, s := range stores {
		assert.Equal(t, 8-i, take(t, s, claim("k", 9)).Remaining)
	}
	assert.NoFileExists(t, filepath.Join(folder, "link.lock"))
}

func TestADeletedFileIsNew(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	take(t, s, claim("k", 1))
	require.NoError(t, os.Remove(path))
	assert.True(t, take(t, s, claim("k", 1)).Allowed)
	assert.False(t, take(t, s, claim("k", 1)).Allowed)
}

func TestARefusalOrAPeekWritesNothing(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	take(t, s, claim("k", 1))
	before := contents(t, path)
	take(t, s, claim("k", 1))
	_, err := s.Peek(context.Background(), claim("other", 1))
	require.NoError(t, err)
	assert.Equal(t, before, contents(t, path))
}

func TestAWaiterWhoIsBehindAnotherWritesNothing(t *testing.T) {
	for _, a := range storetest.Algorithms() {
		path, l := newPath(t), storetest.Limit(a, 10, 1000*time.Hour)
		s := reserve.Of(open(t, path)).Store
		ask := func(waiter uint32, cost int64) (reply reserve.Reply) {
			require.NoError(t, s.Reserve(context.Background(), &reserve.Request{
				Limits: []reserve.Limit{limit.Convert("k", &l)},
				Calls:  []reserve.Call{{Cost: []int64{cost}, Times: 1}},
				Waiter: reserve.Waiter{ID: waiter, Tier: 1, Lease: time.Hour},
			}, &reply))
			return reply
		}
		require.NotEmpty(t, ask(1, 1).Starts, a)
		require.Empty(t, ask(1, 10).Starts, a)
		before := contents(t, path)
		assert.True(t, ask(2, 1).Behind, a)
		assert.Equal(t, before, contents(t, path), a)
	}
}

func TestAWaitForTheLockEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s, other := open(t, path), flock.New(path+".lock")
		require.NoError(t, other.Lock())
		fails := func(ctx context.Context, after time.Duration) error {
			start := time.Now()
			_, err := s.Take(ctx, claim("k", 5))
			assert.InDelta(t, after, time.Since(start), float64(time.Millisecond))
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		require.ErrorIs(t, fails(ctx, time.Second), context.DeadlineExceeded)
		require.ErrorContains(t, fails(context.Background(), 5*time.Second), "limits.lock for 5s")
		var crowd sync.WaitGroup
		for range 10 {
			crowd.Go(func() {
				assert.ErrorContains(t, fails(context.Background(), 5*time.Second), "limits.lock for 5s", "and not five seconds each")
			})
		}
		crowd.Wait()
		time.AfterFunc(time.Second, s.Close)
		require.ErrorIs(t, fails(context.Background(), time.Second), sluice.ErrClosed)

		time.AfterFunc(time.Second, func() { assert.NoError(t, other.Unlock()) })
		assert.Equal(t, 4, take(t, open(t, path), claim("k", 5)).Remaining)
	})
}

func TestAFullFileRefusesNewCountsUntilSomeEnd(t *testing.T) {
	for name, c := range map[string]struct {
		keys, length int
		cause        string
	}{
		"counts": {1000, 1, "1000 counts"},
		"bytes":  {10, 100_000, "1048576 bytes"},
	} {
		synctest.Test(t, func(t *testing.T) {
			path := newPath(t)
			s := open(t, path)
			var claims []sluice.Claim
			for i := range c.keys + 1 {
				claims = append(claims, claim(fmt.Sprint(strings.Repeat("k", c.length), i), 5))
			}
			_, err := s.TakeAll(context.Background(), claims[1:])
			require.NoError(t, err, name)
			before := contents(t, path)

			d, err := s.Take(context.Background(), claims[0])
			require.ErrorIs(t, err, sluice.ErrFull, name)
			require.ErrorContains(t, err, c.cause)
			assert.False(t, d.Allowed)
			assert.Equal(t, before, contents(t, path))
			assert.Equal(t, 3, take(t, s, claims[1]).Remaining, "a count that is there goes on")

			time.Sleep(1000 * time.Hour)
			assert.True(t, take(t, s, claims[0]).Allowed)
			assert.Less(t, len(contents(t, path)), c.length+200)
		})
	}
}

func BenchmarkTake(b *testing.B) {
	for _, keys := range []int{5, 100, 1000} {
		b.Run(fmt.Sprint(keys, "keys"), func(b *testing.B) {
			s := open(b, newPath(b))
			for i := range keys {
				take(b, s, claim(fmt.Sprint(i), 1e9))
			}
			for b.Loop() {
				take(b, s, claim("0", 1e9))
			}
		})
	}
}
