package storetest

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// Full is a Store that has Peek and Reset, as ours do.
type Full interface {
	sluice.Store
	Peek(context.Context, sluice.Claim) (sluice.Decision, error)
	Reset(context.Context, sluice.Claim) error
}

// reserveContract returns the tests of Peek, Reset and reserve.Store that hold for
// every algorithm, on any clock.
func reserveContract() map[string]func(fixture) {
	return map[string]func(fixture){
		"PeekChargesNothing":               peekChargesNothing,
		"ResetForgetsOneCount":             resetForgetsOneCount,
		"WaitersShareTheirCountWithTake":   waitersShareTheirCountWithTake,
		"ACallIsChargedOnAllLimitsOrNone":  aCallIsChargedOnAllLimitsOrNone,
		"ACostAboveTheQuotaNeedsItAll":     aCostAboveTheQuotaNeedsItAll,
		"ADeadContextCostsNothing":         aDeadContextCostsNothing,
		"RoomIsHeldByTierThenTicket":       roomIsHeldByTierThenTicket,
		"EqualTicketsHaveAnOrder":          equalTicketsHaveAnOrder,
		"AStuckChildHoldsNoneOfItsParents": aStuckChildHoldsNoneOfItsParents,
		"AWaitersPeekChangesNothing":       aWaitersPeekChangesNothing,
		"KeepIsLeftUnused":                 keepIsLeftUnused,
		"CorrectionsAddUp":                 correctionsAddUp,
		"NothingIsRefundedAfterReset":      nothingIsRefundedAfterReset,
		"SomeClaimsCanBeRefunded":          someClaimsCanBeRefunded,
	}
}

const (
	maxWait = 40 * time.Millisecond
	lease   = time.Minute
)

// ask returns a waiter's request for so many calls of one cost, on one limit. Waiter 0 does
// not stand in line.
func ask(waiter uint32, l reserve.Limit, cost int64, times int) *reserve.Request {
	req := &reserve.Request{Limits: []reserve.Limit{l}, Calls: []reserve.Call{{Cost: []int64{cost}, Times: times}}, MaxWait: maxWait, Refundable: true}
	if waiter != 0 {
		req.Waiter = reserve.Waiter{ID: waiter, Tier: 1, Lease: lease, Scopes: []reserve.Scope{{Key: "k"}}}
	}
	return req
}

// onKey returns a limit on the key "k".
func onKey(l sluice.Limit) reserve.Limit { return limit.Convert("k", &l) }

// limit returns a quota that does not come back during the test.
func (f fixture) limit(quota int) reserve.Limit { return onKey(Limit(f.algorithm, quota, long)) }

// send makes a request, and keeps its waiter's ticket as a line does.
func send(t testing.TB, store sluice.Store, req *reserve.Request) (reply reserve.Reply) {
	t.Helper()
	require.NoError(t, reserve.Within(store).Store.Reserve(context.Background(), req, &reply))
	if len(reply.Starts) > 0 || len(req.Calls) == 0 {
		req.Waiter.Ticket = 0
	} else if req.Waiter.ID != 0 && req.Waiter.Ticket == 0 {
		req.Waiter.Ticket = reply.Now
	}
	return reply
}

func (f fixture) book(req *reserve.Request) reserve.Reply {
	f.Helper()
	return send(f, f.store, req)
}

// granted makes a request, and counts the calls that were booked.
func (f fixture) granted(req *reserve.Request) int {
	f.Helper()
	return len(f.book(req).Starts)
}

// charge books one call that must fit, and returns its start.
func (f fixture) charge(l reserve.Limit, cost int64) time.Duration {
	f.Helper()
	reply := f.book(ask(0, l, cost, 1))
	require.Len(f, reply.Starts, 1, "%+v", reply)
	return reply.Starts[0]
}

// correct makes a correction, and returns what then remains.
func (f fixture) correct(l reserve.Limit, start time.Duration, n int64) int {
	f.Helper()
	req := &reserve.Request{Limits: []reserve.Limit{l}, Corrections: []reserve.Correction{{Start: start, N: n}}}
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

func waitersShareTheirCountWithTake(f fixture) {
	f.take(f.claim("k", 10, 3))
	assert.Equal(f, 3, f.granted(ask(1, f.limit(10), 2, 5)))
	f.expect(f.take(f.claim("k", 10, 1)), true, 0)
	named := f.limit(10)
	named.Name = "a{b}:c"
	assert.Equal(f, 5, f.granted(ask(1, named, 2, 9)), "a count of its own")
}

func aCallIsChargedOnAllLimitsOrNone(f fixture) {
	req := ask(1, f.limit(5), 0, 0)
	req.Limits = append(req.Limits, f.limit(100))
	req.Limits[1].Name = "tokens"
	req.Calls = []reserve.Call{{Cost: []int64{1, 40}, Times: 1}, {Cost: []int64{1, 30}, Times: 3}, {Cost: []int64{1, 0}, Times: 1}}
	assert.Equal(f, 3, f.granted(req), "the last fits, but is not next")
	reply := f.book(req)
	assert.Empty(f, reply.Starts)
	assert.EqualValues(f, 2, reply.Counts[0].Remaining)
	assert.Zero(f, reply.Counts[0].Wait)
	assert.Equal(f, 1, reply.Tightest())
	req.Calls = req.Calls[2:]
	assert.Equal(f, 1, f.granted(req), "a limit that it does not use holds nobody up")
}

func aCostAboveTheQuotaNeedsItAll(f fixture) {
	l := f.limit(5)
	one := f.charge(l, 1)
	assert.Zero(f, f.granted(ask(0, l, 8, 1)))
	f.correct(l, one, -1)
	f.charge(l, 8)
	f.expect(f.peek(f.claim("k", 10, 1)), true, 2)
}

func aDeadContextCostsNothing(f fixture) {
	dead, cancel := context.WithCancel(context.Background())
	cancel()
	require.ErrorIs(f, reserve.Within(f.store).Store.Reserve(dead, ask(1, f.limit(5), 1, 1), new(reserve.Reply)), context.Canceled)
	assert.Equal(f, 5, f.granted(ask(2, f.limit(5), 1, 9)))
}

func roomIsHeldByTierThenTicket(f fixture) {
	l := f.limit(100)
	spent := f.charge(l, 90)
	large, small, urgent := ask(1, l, 30, 1), ask(2, l, 5, 1), ask(3, l, 20, 1)
	large.Waiter.Tier, small.Waiter.Tier = 2, 2
	assert.False(f, f.book(large).Behind)
	time.Sleep(time.Millisecond)
	assert.True(f, f.book(small).Behind, "it would fit, but not beside the large one")
	assert.Equal(f, 1, f.granted(ask(3, l, 5, 1)), "a higher tier does not have to")
	assert.Zero(f, f.granted(urgent))

	assert.Equal(f, 40, f.correct(l, spent, -35), "a hold charges nothing")
	assert.True(f, f.book(large).Behind, "the higher tier has the hold, though it came later")
	assert.Equal(f, 1, f.granted(urgent))
	assert.Zero(f, f.granted(ask(4, l, 25, 1)))
	f.book(&reserve.Request{Limits: large.Limits, Waiter: ask(4, l, 0, 0).Waiter})
	small.Calls[0].Cost[0] = 25
	assert.False(f, f.book(small).Behind)
	assert.False(f, f.book(large).Behind, "its older ticket takes the hold back")
	small.Calls[0].Cost[0] = 5
	assert.True(f, f.book(small).Behind)
	f.correct(l, spent, -15)
	assert.Equal(f, 1, f.granted(small), "there is room for both")
	assert.Zero(f, f.granted(small))
	large.Calls = nil
	f.book(large)
	assert.Equal(f, 1, f.granted(small), "the large one has left")
}

func equalTicketsHaveAnOrder(f fixture) {
	l := f.limit(10)
	f.charge(l, 5)
	low, high := ask(1, l, 10, 1), ask(2, l, 10, 1)
	assert.False(f, f.book(high).Behind)
	low.Waiter.Ticket = high.Waiter.Ticket
	assert.False(f, f.book(low).Behind, "the lower ID takes the hold")
	assert.True(f, f.book(high).Behind)
}

func aStuckChildHoldsNoneOfItsParents(f fixture) {
	parent := f.limit(10)
	parent.Level = 1
	child := func(id uint32, own, parents int64) *reserve.Request {
		req := ask(id, f.limit(5), 0, 1)
		req.Limits[0].Name = strconv.Itoa(int(id))
		req.Limits, req.Calls[0].Cost = append(req.Limits, parent), []int64{own, parents}
		req.Waiter.Scopes = []reserve.Scope{{Key: "k", Name: req.Limits[0].Name}, {Key: "k"}}
		return req
	}
	assert.Equal(f, 1, f.granted(child(1, 5, 1)))
	assert.Zero(f, f.granted(child(1, 1, 9)), "by its own limit")
	paused := child(2, 1, 9)
	paused.Waiter.Pause = time.Hour
	assert.Zero(f, f.granted(paused))
	assert.Equal(f, 1, f.granted(child(3, 1, 1)), "neither of them holds it up, and it is not paused")

	assert.Zero(f, f.granted(child(4, 1, 9)), "by the parent's limit")
	assert.True(f, f.book(child(5, 1, 1)).Behind)

	all := ask(6, parent, 0, 0)
	all.Calls, all.Waiter.Pause = nil, 2*time.Hour
	f.book(all)
	assert.Greater(f, f.book(child(3, 1, 0)).Paused, time.Hour, "the parent's pause reaches its children")
}

func aWaitersPeekChangesNothing(f fixture) {
	l := f.limit(10)
	f.charge(l, 5)
	look := ask(1, l, 8, 1)
	look.Peek = true
	assert.Positive(f, f.book(look).Counts[0].Wait)
	assert.Equal(f, 1, f.granted(ask(2, l, 1, 1)), "it took no hold")
	assert.Zero(f, f.granted(ask(1, l, 8, 1)))
	f.book(look)
	assert.True(f, f.book(ask(2, l, 1, 1)).Behind, "and gave up none")
}

func keepIsLeftUnused(f fixture) {
	l := f.limit(100)
	l.Keep = 10
	urgent := func(cost int64, times int) *reserve.Request {
		req := ask(0, l, cost, times)
		req.Calls[0].Urgent = true
		return req
	}
	one := f.charge(l, 1)
	assert.Zero(f, f.granted(ask(0, l, 95, 1)), "a cost above the rest waits for the whole limit")
	f.correct(l, one, -1)
	f.correct(l, f.charge(l, 95), -95)
	assert.Equal(f, 90, f.granted(ask(0, l, 1, 200)))
	assert.Equal(f, 10, f.granted(urgent(1, 200)))
}

func correctionsAddUp(f fixture) {
	l := f.limit(100)
	start := f.charge(l, 80)
	for _, step := range []struct{ n, remaining int }{{-10, 30}, {25, 5}, {-10, 15}, {115, 0}, {-50, 0}} {
		assert.Equal(f, step.remaining, f.correct(l, start, int64(step.n)), "%+v", step)
	}
	f.expect(f.peek(f.claim("k", 160, 1)), true, 10)
}

func nothingIsRefundedAfterReset(f fixture) {
	l := f.limit(10)
	old := f.charge(l, 4)
	time.Sleep(time.Millisecond)
	f.reset(f.claim("k", 10, 0))
	f.take(f.claim("k", 10, 2))
	assert.Equal(f, 8, f.correct(l, old, -2))
	f.charge(l, 3)
	assert.Equal(f, 5, f.correct(l, old, -2))
}

func someClaimsCanBeRefunded(f fixture) {
	store, refundable := reserve.Within(f.store).Store, limit.Mode{Refundable: true}
	claims, ds := []sluice.Claim{f.claim("a", 5, 2), f.claim("b", 5, 3), f.claim("a", 5, 0)}, make([]sluice.Decision, 3)
	booked, err := limit.Decide(f.Context(), store, refundable, claims, ds)
	require.NoError(f, err)
	f.expect(ds[0], true, 2)
	f.expect(ds[1], true, 2)
	assert.Positive(f, ds[1].ResetAfter)
	_, err = limit.Decide(f.Context(), store, refundable, claims, ds)
	require.NoError(f, err)
	f.expect(ds[1], false, 2)
	assert.Positive(f, ds[1].RetryAfter)

	require.NoError(f, limit.Refund(f.Context(), store, claims[0], booked.StartOf(0)))
	f.expect(f.peek(claims[0]), true, 4)
	f.expect(f.peek(claims[1]), false, 2)
	require.NoError(f, limit.Refund(f.Context(), store, claims[1], booked.StartOf(1)))
	f.expect(f.peek(claims[1]), true, 5)
}
