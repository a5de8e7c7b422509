package meter_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

func TestNoTrafficExceedsTheLimit(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			storetest.Traffic(t, newStore(t, 0), seed, 300, seed%2 == 0, func(d time.Duration) time.Time {
				time.Sleep(d)
				return time.Now()
			})
		})
	}
}

func TestWrapperIsToldFromTheStore(t *testing.T) {
	type embeds struct{ *meter.Store }
	type hides struct{ sluice.Store }
	s := newStore(t, 7)
	assert.False(t, booking.Of(s).Wrapped)
	assert.True(t, booking.Of(embeds{s}).Wrapped)
	assert.Nil(t, booking.Of(hides{s}).Store)
	assert.Nil(t, booking.Of(embeds{}).Store, "a fake may embed a nil Store")
	assert.Nil(t, booking.Of((*meter.Store)(nil)).Store)
	take(t, s, "k", storetest.Limit(sluice.TokenBucket, 1, time.Hour))
	free, total := booking.Of(embeds{s}).Room()
	assert.Equal(t, []int{6, 7}, []int{free, total})
}

func TestPeekMakesNoCountAndResetFreesOne(t *testing.T) {
	const keys = 2000
	s, l := newStore(t, keys), storetest.Limit(sluice.TokenBucket, 1, time.Hour)
	claim := func(i int) sluice.Claim { return sluice.Claim{Key: time.Duration(i).String(), Limit: l} }
	for i := range keys {
		take(t, s, claim(i).Key, l)
	}
	for i := 0; i < keys; i += 2 {
		require.NoError(t, s.Reset(t.Context(), claim(i)))
	}
	for i := range keys {
		d, err := s.Peek(t.Context(), claim(i))
		require.NoError(t, err)
		require.Equal(t, i%2 == 0, d.Allowed, i)
	}
	assert.Equal(t, keys/2, s.Len())
	s.Close()
	_, err := s.Peek(t.Context(), claim(0))
	require.ErrorIs(t, err, sluice.ErrClosed)
	require.ErrorIs(t, s.Reset(t.Context(), claim(0)), sluice.ErrClosed)
	require.ErrorIs(t, booking.Of(s).Book(t.Context(), new(booking.Request), new(booking.Reply)), sluice.ErrClosed)
}

func TestFullStoreStillLetsAWaiterLeave(t *testing.T) {
	s, l := newStore(t, 1), storetest.Limit(sluice.TokenBucket, 1, time.Hour)
	take(t, s, "other", l)
	req := booking.Request{Key: "k", Owner: 1, Limits: []booking.Limit{booking.LimitOf(l)}, Calls: []booking.Call{{Cost: []int64{1}, Times: 1}}}
	require.ErrorIs(t, booking.Of(s).Book(t.Context(), &req, new(booking.Reply)), sluice.ErrFull)
	req.Calls = nil
	require.NoError(t, booking.Of(s).Book(t.Context(), &req, new(booking.Reply)))
	assert.Equal(t, 1, s.Len())
}
