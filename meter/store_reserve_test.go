package meter_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	operation "github.com/sluice/sluice/internal/reserve"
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
	assert.NotNil(t, operation.Of(s).Store)
	assert.Nil(t, operation.Of(embeds{s}).Store)
	assert.NotNil(t, operation.Within(&embeds{s}).Store)
	assert.Nil(t, operation.Within(hides{s}).Store)
	assert.Nil(t, operation.Within(embeds{}).Store, "a fake may embed a nil Store")
	assert.Nil(t, operation.Within((*meter.Store)(nil)).Store)
	take(t, s, "k", storetest.Limit(sluice.TokenBucket, 1, time.Hour))
	free, total := operation.Within(embeds{s}).Room()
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
	require.ErrorIs(t, operation.Of(s).Store.Reserve(t.Context(), new(operation.Request), new(operation.Reply)), sluice.ErrClosed)
}

func TestFullStoreStillLetsAWaiterLeave(t *testing.T) {
	s, l := newStore(t, 1), storetest.Limit(sluice.TokenBucket, 1, time.Hour)
	take(t, s, "other", l)
	req := operation.Request{Waiter: operation.Waiter{ID: 1, Tier: 1}, Limits: []operation.Limit{limit.Convert("k", &l)}, Calls: []operation.Call{{Cost: []int64{1}, Times: 1}}}
	require.ErrorIs(t, operation.Of(s).Store.Reserve(t.Context(), &req, new(operation.Reply)), sluice.ErrFull)
	req.Calls = nil
	require.NoError(t, operation.Of(s).Store.Reserve(t.Context(), &req, new(operation.Reply)))
	assert.Equal(t, 1, s.Len())
}
