package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
)

// Full is a Store that has Peek and Reset, as ours do.
type Full interface {
	sluice.Store
	Peek(context.Context, sluice.Claim) (sluice.Decision, error)
	Reset(context.Context, sluice.Claim) error
}

// bookingContract returns the tests of Peek, Reset and booking.Store that hold for
// every algorithm, on any clock.
func bookingContract() map[string]func(fixture) {
	return map[string]func(fixture){
		"PeekChargesNothing":             peekChargesNothing,
		"ResetForgetsOneCount":           resetForgetsOneCount,
		"BookSharesItsCountWithTake":     bookSharesItsCountWithTake,
		"BookChargesAllLimitsOrNone":     bookChargesAllLimitsOrNone,
		"BadBookingsCostNothing":         badBookingsCostNothing,
		"PlacesAreServedByTierThenOrder": placesAreServedByTierThenOrder,
		"HeadroomIsLeftUnused":           headroomIsLeftUnused,
		"CorrectionsAreAppliedOnce":      correctionsAreAppliedOnce,
		"NothingIsRefundedAfterReset":    nothingIsRefundedAfterReset,
		"TabRefundsSomeClaims":           tabRefundsSomeClaims,
		"HugeRunIsOneGrant":              hugeRunIsOneGrant,
	}
}

const horizon = 20 * time.Millisecond

// ask returns an owner's request for so many calls of one cost, on one limit.
func ask(owner uint64, l booking.Limit, cost int64, times int) booking.Request {
	return booking.Request{Owner: owner, Limits: []booking.Limit{l}, Calls: []booking.Call{{Cost: []int64{cost}, Times: times}}, Horizon: horizon}
}

// limit returns a quota that does not come back during the test.
func (f fixture) limit(quota int) booking.Limit {
	return booking.LimitOf(Limit(f.algorithm, quota, long))
}

// book makes a request on the key "k".
func (f fixture) book(req booking.Request) (reply booking.Reply) {
	f.Helper()
	req.Key = "k"
	require.NoError(f, booking.Of(f.store).Book(context.Background(), &req, &reply))
	return reply
}

// granted makes a request, and counts the calls that it was granted.
func (f fixture) granted(req booking.Request) (calls int) {
	f.Helper()
	for _, g := range f.book(req).Grants {
		calls += g.Times
	}
	return calls
}

// charge books one call that must fit.
func (f fixture) charge(l booking.Limit, cost int64) booking.Receipt {
	f.Helper()
	reply := f.book(ask(0, l, cost, 1))
	require.Len(f, reply.Grants, 1, "%+v", reply)
	return reply.Grants[0].Receipt
}

// correct makes a correction, and returns what then remains.
func (f fixture) correct(l booking.Limit, r booking.Receipt, n int64) int {
	f.Helper()
	req := booking.Request{Limits: []booking.Limit{l}, Corrections: []booking.Correction{{Limit: l, Receipt: r, N: n}}}
	return int(f.book(req).Counts[0].Remaining)
}

func (f fixture) peek(c sluice.Claim) sluice.Decision {
	f.Helper()
	d, err := f.store.(Full).Peek(context.Background(), c)
	require.NoError(f, err)
	return d
}

func (f fixture) reset(c sluice.Claim) {
	f.Helper()
	require.NoError(f, f.store.(Full).Reset(context.Background(), c))
}

func peekChargesNothing(f fixture) {
	assert.Equal(f, sluice.Decision{Allowed: true, Remaining: 5}, f.peek(f.claim("k", 5, 5)))
	f.expect(f.take(f.claim("k", 5, 3)), true, 2)
	fits, refused := f.peek(f.claim("k", 5, 2)), f.peek(f.claim("k", 5, 3))
	f.expect(fits, true, 2)
	assert.Zero(f, fits.RetryAfter)
	assert.Positive(f, fits.ResetAfter)
	f.expect(refused, false, 2)
	assert.InDelta(f, f.take(f.claim("k", 5, 3)).RetryAfter, refused.RetryAfter, float64(time.Minute))
	assert.Equal(f, sluice.Decision{RetryAfter: long, ResetAfter: long}, f.peek(f.claim("k", 0, 1)))
	_, err := f.store.(Full).Peek(context.Background(), f.claim("k", 5, 6))
	require.EqualError(f, err, "sluice: cost exceeds the limit: 6, and at most 5 fit")
	f.expect(f.take(f.claim("k", 5, 2)), true, 0)
}

func resetForgetsOneCount(f fixture) {
	otherCount := sluice.Claim{Key: "k", Limit: Limit(sluice.SlidingLog, 5, 2*long)}
	f.takeAll(f.claim("k", 5, 5), f.claim("other", 5, 5), otherCount)
	f.reset(f.claim("k", 5, 99))
	f.reset(f.claim("unknown", 5, 0))
	f.expect(f.take(f.claim("k", 5, 1)), true, 4)
	f.expect(f.take(f.claim("other", 5, 1)), false, 0)
	f.expect(f.take(otherCount), true, 3)
	require.ErrorIs(f, f.store.(Full).Reset(context.Background(), sluice.Claim{Key: "k"}), sluice.ErrInvalid)
}

func bookSharesItsCountWithTake(f fixture) {
	f.take(f.claim("k", 10, 3))
	assert.Equal(f, 3, f.granted(ask(1, f.limit(10), 2, 5)))
	f.expect(f.take(f.claim("k", 10, 1)), true, 0)
	named := f.limit(10)
	named.Name = "a{b}:c"
	assert.Equal(f, 5, f.granted(ask(1, named, 2, 9)), "a count of its own")
}

func bookChargesAllLimitsOrNone(f fixture) {
	req := booking.Request{Limits: []booking.Limit{f.limit(5), f.limit(100)}}
	req.Limits[1].Name = "tokens"
	req.Calls = []booking.Call{{Cost: []int64{1, 40}, Times: 1}, {Cost: []int64{1, 30}, Times: 3}, {Cost: []int64{1, 0}, Times: 1}}
	assert.Equal(f, 3, f.granted(req), "the last fits, but is not next")
	reply := f.book(req)
	assert.Empty(f, reply.Grants)
	assert.EqualValues(f, 2, reply.Counts[0].Remaining)
	assert.Zero(f, reply.Counts[0].Wait)
	assert.Positive(f, reply.Wait)
	assert.Equal(f, reply.Wait, reply.Counts[1].Wait)
	assert.Equal(f, booking.Renew, reply.Retry)
	req.Calls = req.Calls[2:]
	assert.Equal(f, 1, f.granted(req), "a limit that it does not use holds nobody up")
}

func badBookingsCostNothing(f fixture) {
	dead, cancel := context.WithCancel(context.Background())
	cancel()
	book := func(ctx context.Context, req booking.Request) error {
		req.Key = "k"
		return booking.Of(f.store).Book(ctx, &req, new(booking.Reply))
	}
	require.ErrorIs(f, book(dead, ask(1, f.limit(5), 1, 1)), context.Canceled)
	require.ErrorIs(f, book(f.Context(), ask(1, f.limit(5), 6, 1)), sluice.ErrTooLarge)
	require.ErrorIs(f, book(f.Context(), ask(1, f.limit(5), -1, 1)), sluice.ErrInvalid)
	require.ErrorIs(f, book(f.Context(), ask(1, f.limit(5), 1, 0)), sluice.ErrInvalid)
	require.ErrorIs(f, book(f.Context(), ask(1, f.limit(0), 0, 1)), sluice.ErrInvalid)
	assert.Equal(f, 5, f.granted(ask(2, f.limit(5), 1, 9)))
}

func placesAreServedByTierThenOrder(f fixture) {
	l := f.limit(100)
	spent := f.charge(l, 90)
	large, small, urgent := ask(1, l, 30, 1), ask(2, l, 5, 1), ask(3, l, 20, 1)
	large.Tier, small.Tier = 1, 1
	assert.Zero(f, f.granted(large))
	assert.Zero(f, f.granted(small), "it would fit, but is behind a place")
	assert.Equal(f, 1, f.granted(ask(3, l, 5, 1)), "a higher tier is not")
	assert.Zero(f, f.granted(urgent))

	assert.Equal(f, 40, f.correct(l, spent, -35), "places charge nothing")
	assert.Zero(f, f.granted(large), "it must leave room for the higher tier, which came later")
	assert.Equal(f, 1, f.granted(urgent))
	assert.Zero(f, f.granted(large))
	assert.Zero(f, f.granted(small), "asking again lost the large one nothing")
	f.correct(l, spent, -15)
	assert.Equal(f, 1, f.granted(small), "there is room for both")
	assert.Zero(f, f.granted(small))
	f.book(booking.Request{Owner: large.Owner, Tier: 1})
	assert.Equal(f, 1, f.granted(small), "the large one has left")
}

func headroomIsLeftUnused(f fixture) {
	l := f.limit(100)
	lower := func(cost int64, times int) booking.Request {
		req := ask(0, l, cost, times)
		req.Headroom = 0.1
		return req
	}
	one := f.charge(l, 1)
	assert.Zero(f, f.granted(lower(95, 1)), "a cost above the rest waits for the whole limit")
	f.correct(l, one, -1)
	reply := f.book(lower(95, 1))
	require.Len(f, reply.Grants, 1)
	f.correct(l, reply.Grants[0].Receipt, -95)
	assert.Equal(f, 90, f.granted(lower(1, 200)))
	assert.Equal(f, 10, f.granted(ask(0, l, 1, 200)))
}

func correctionsAreAppliedOnce(f fixture) {
	l := f.limit(100)
	r := f.charge(l, 80)
	for _, step := range []struct{ owner, seq, n, remaining int }{
		{1, 1, -10, 30}, {1, 1, -10, 30}, {1, 2, 25, 5}, {1, 2, 25, 5}, {1, 1, -10, 5}, {2, 1, -10, 15}, {2, 2, 115, 0}, {2, 3, -60, 0},
	} {
		reply := f.book(booking.Request{
			Owner: uint64(step.owner), Seq: uint64(step.seq), Limits: []booking.Limit{l},
			Corrections: []booking.Correction{{Limit: l, Receipt: r, N: int64(step.n)}},
		})
		assert.EqualValues(f, step.remaining, reply.Counts[0].Remaining, "%+v", step)
	}
	f.expect(f.peek(f.claim("k", 150, 1)), true, 10)
}

func nothingIsRefundedAfterReset(f fixture) {
	l := f.limit(10)
	old := f.charge(l, 4)
	f.reset(f.claim("k", 10, 0))
	f.take(f.claim("k", 10, 2))
	assert.Equal(f, 8, f.correct(l, old, -2))
	f.charge(l, 3)
	assert.Equal(f, 5, f.correct(l, old, -2))
}

func tabRefundsSomeClaims(f fixture) {
	claims := []sluice.Claim{f.claim("a", 5, 2), f.claim("b", 5, 3), f.claim("a", 5, 0)}
	var tab, refused booking.Tab
	ds, err := f.store.TakeAll(tab.Open(f.Context()), claims)
	require.NoError(f, err)
	f.expect(ds[0], true, 2)
	f.expect(ds[1], true, 2)
	assert.Positive(f, ds[1].ResetAfter)
	ds, err = f.store.TakeAll(refused.Open(f.Context()), claims)
	require.NoError(f, err)
	f.expect(ds[1], false, 2)
	assert.Positive(f, ds[1].RetryAfter)

	for range 2 {
		require.NoError(f, tab.Refund(f.Context(), 0))
		require.NoError(f, refused.Refund(f.Context(), 1))
	}
	f.expect(f.peek(claims[0]), true, 4)
	f.expect(f.peek(claims[1]), false, 2)
	require.NoError(f, tab.Refund(f.Context(), 1))
	f.expect(f.peek(claims[1]), true, 5)
}

func hugeRunIsOneGrant(f fixture) {
	l := f.limit(1e9)
	if f.algorithm == sluice.TokenBucket {
		l.Rate.N = 1
	}
	reply := f.book(ask(1, l, 3, 1e9))
	require.Len(f, reply.Grants, 1)
	assert.Equal(f, 333_333_333, reply.Grants[0].Times)
}
