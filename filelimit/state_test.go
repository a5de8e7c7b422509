package filelimit

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/internal/testkit/storetest"
)

func openNew(t *testing.T) *Store {
	s, err := Open(filepath.Join(t.TempDir(), "limits"))
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// Whatever the file fails to keep of a count or its notes changes some reply.
func TestAFileDecidesAsMemoryDoes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(8) {
		play := func(store func(*testing.T) sluice.Store) (replies []reserve.Reply) {
			synctest.Test(t, func(t *testing.T) {
				replies = storetest.Traffic(t, store(t), seed, 200, false, func(d time.Duration) time.Time { time.Sleep(d); return time.Now() })
			})
			return replies
		}
		inMemory := play(func(t *testing.T) sluice.Store { return quotatest.Memory(t) })
		require.Equal(t, inMemory, play(func(t *testing.T) sluice.Store { return openNew(t) }), "seed %d", seed)
	}
}

// atClock returns a Store, and a function that sets its clock.
func atClock(t *testing.T, start time.Time) (*Store, func(time.Duration)) {
	s, now := openNew(t), time.Duration(start.UnixNano())
	s.counts.now = func() time.Duration { return now }
	return s, func(step time.Duration) { now += step }
}

func TestWaitsMoveBackWithTheClock(t *testing.T) {
	const year = 365 * calendar.Day
	day := sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 1, Per: 24 * time.Hour}, Zone: "Asia/Kolkata"}
	for _, c := range []struct {
		limit      sluice.Limit
		back, wait time.Duration
	}{
		{sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerMinute(1), Burst: 1}, time.Hour, time.Minute},
		{sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerMinute(1)}, year, time.Minute},
		{sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(1)}, time.Second, time.Minute},
		{sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerMinute(1)}, time.Hour + time.Second, time.Minute + time.Second},
		{day, time.Second, 6*time.Hour + 30*time.Minute + time.Second}, // it is 17:30 there
		{day, year, 6*time.Hour + 30*time.Minute},
		{day, year + time.Hour, 7*time.Hour + 30*time.Minute},
	} {
		s, step := atClock(t, time.Date(2100, time.June, 1, 12, 0, 0, 0, time.UTC))
		retryAfter := func() time.Duration {
			d, err := s.Take(context.Background(), sluice.Claim{Key: "k", Limit: c.limit})
			require.NoError(t, err)
			return d.RetryAfter
		}
		require.Zero(t, retryAfter())
		step(-c.back)
		assert.Equal(t, c.wait, retryAfter(), c)
		step(c.wait - 1)
		assert.Equal(t, time.Nanosecond, retryAfter(), c)
		step(1)
		assert.Zero(t, retryAfter(), c)
	}
}

func TestPausesHoldsAndRefundsMoveBackWithTheClock(t *testing.T) {
	s, step := atClock(t, time.Date(2100, time.June, 1, 12, 0, 0, 0, time.UTC))
	bucket := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerHour(1), Burst: 5}
	send := func(req reserve.Request) (reply reserve.Reply) {
		req.Limits = []reserve.Limit{limit.Convert("k", &bucket)}
		require.NoError(t, s.counts.Reserve(context.Background(), &req, &reply))
		return reply
	}
	ask := func(id uint32, cost int64, pause time.Duration) reserve.Reply {
		waiter := reserve.Waiter{ID: id, Tier: 1, Lease: 2 * time.Minute, Scopes: []reserve.Scope{{Key: "k"}}, Pause: pause}
		return send(reserve.Request{Waiter: waiter, Calls: []reserve.Call{{Cost: []int64{cost}, Times: 1}}})
	}
	require.Len(t, ask(1, 1, 0).Starts, 1)
	require.Empty(t, ask(1, 5, time.Minute).Starts)

	step(-calendar.Day)
	assert.Equal(t, time.Minute, ask(2, 1, 0).Paused)
	step(time.Minute)
	assert.True(t, ask(2, 1, 0).Behind)
	step(time.Minute)
	starts := ask(2, 1, 0).Starts
	require.Len(t, starts, 1)
	assert.Equal(t, int64(4), send(reserve.Request{Corrections: []reserve.Correction{{Start: starts[0], N: -1}}}).Counts[0].Remaining)
}

// FuzzDecode requires that whatever is read can be decided on, and then written and read again.
func FuzzDecode(f *testing.F) {
	text, err := os.ReadFile("testdata/format1.limits")
	require.NoError(f, err)
	_, body, _ := bytes.Cut(text, []byte("\n"))
	f.Add(text, int64(0))
	f.Add(bytes.TrimSpace(body), int64(946684804e9))
	f.Add([]byte(`{"written":9,"counts":[{"key":"","algorithm":"token-bucket","bucket":{"used":9,"part":1,"rate":{"n":1,"per":3}},"notes":{"since":1,"lows":[[2,3]]}}]}`), int64(5))
	f.Add([]byte(`{"written":9,"counts":[{"key":"","algorithm":"fixed-window","per":7,"marks":[[14,2],[21,1]]}],"pauses":[{"key":"","until":20}]}`), int64(5))
	f.Fuzz(func(t *testing.T, text []byte, now int64) {
		s, err := decode(text)
		if err != nil { // few changes get past the checksum, so try it as a document too
			require.ErrorIs(t, err, sluice.ErrInvalid)
			s, err = decode(fmt.Appendf(nil, "%s1 %s\n%s", magic, checksum(text), text))
		}
		if err != nil {
			return
		}
		s.setClock(time.Duration(min(max(now, 0), 1<<62)))
		for id := range s.accounts {
			if id.zone != "" {
				continue
			}
			l := reserve.Limit{Key: id.key, Name: id.name, Algorithm: id.algorithm, Rate: arith.Rate{N: 10, Per: max(id.per, 1)}, Quota: 10}
			s.reserve(&reserve.Request{
				Limits:      []reserve.Limit{l},
				Corrections: []reserve.Correction{{Start: s.now / 2, N: -1}},
				Calls:       []reserve.Call{{Cost: []int64{1}, Times: 2}},
				Waiter:      reserve.Waiter{ID: 1, Tier: 1, Lease: time.Second},
			}, new(reserve.Reply))
		}
		written := encode(s)
		again, err := decode(written)
		require.NoError(t, err, "%s", written)
		require.Equal(t, string(written), string(encode(again)))
	})
}
