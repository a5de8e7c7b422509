package quota

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/keeper"
)

// Config configures a [Quota].
type Config struct {
	// Limits are the upstream's limits, as it states them. They are required, and
	// each rate must be above 0.
	Limits Limits
	// Store shares the counts, the line of waiters and the pauses with the Quotas of
	// other processes that have the same Key. It must be a Store of package meter or
	// redislimit, or embed one, whose own Take is then not called. Close it after the
	// Quota. Nil: this process alone.
	Store sluice.Store
	// Key names the upstream's account in the Store, and is required with one.
	Key string
	// Margin is how much later than its start a call may reach the upstream. A charge
	// counts at once, and comes back as if it had been made Margin later.
	//
	// 0 means a twentieth of the time that each limit takes to come back whole, and at
	// most a second: 50 ms for "10/s". Against a token bucket with a tiny Burst that is
	// too little, so set it to the network's jitter. Negative: none.
	Margin time.Duration
	// Adaptive makes the highest rate on [Calls] a ceiling. The real limit is learned
	// from the outcomes of Do, or of a pool's handlers.
	Adaptive bool
	// Attempts is the most tries of one call of Do. 0 means 5.
	Attempts int
	// MaxPause is the longest pause, and the longest backoff. Do gives up on a call
	// that is told to wait longer. 0 means an hour.
	MaxPause time.Duration
}

// Quota keeps calls within limits that somebody else enforces. Callers go in arrival
// order, and each is charged on all the limits or on none. A Quota is safe for
// concurrent use.
//
// While its Store fails, no call starts. A caller keeps trying until the Store has
// failed for a minute of its wait, then returns the Store's error.
type Quota keeper.Keeper

// New returns a Quota, which the caller must close. Errors wrap [sluice.ErrInvalid].
func New(c Config) (*Quota, error) {
	plan, err := keeper.NewPlan(keeper.Config{
		Limits: c.Limits, Store: c.Store, Margin: c.Margin, Adaptive: c.Adaptive, Attempts: c.Attempts, MaxPause: c.MaxPause,
	})
	if err != nil {
		return nil, err
	}
	if c.Store != nil && c.Key == "" {
		return nil, check.Invalid("Key", "empty, but a Store needs one")
	}
	return (*Quota)(plan.Keeper(c.Key)), nil
}

func (q *Quota) keeper() *keeper.Keeper { return (*keeper.Keeper)(q) }

// Do waits until the limits have room for cost, charges it, and runs call on the
// caller's goroutine. It returns call's error, unless that asks for another try:
//
//   - [sluice.RetryAfter] is a refusal. It pauses everybody on the Quota, and on its
//     Store and Key, and the try gets back every unit but [Calls], unless it was settled.
//     If it names no time the pause is one interval of the rate, next a second, doubling
//     up to a minute while the first call after each pause is refused too.
//   - [sluice.Backoff] is a failure of this call, which alone waits.
//
// Each try is charged anew, and goes ahead of those who wait. When the Attempts are
// used up, Do returns an error that wraps the last cause.
//
// A cost that lacks a limited unit is [sluice.ErrInvalid], so that a typo never means
// free; other units are ignored. One that can never fit is [sluice.ErrTooLarge].
//
// If ctx ends during a wait, the error wraps ctx's and says what the wait was for. If
// its deadline falls within a pause, Do returns at once, and the error wraps
// [context.DeadlineExceeded]. A wait that fails costs nothing.
//
// In the handler of a pool whose Limiter is q the call is paid for already, so there
// Do is [sluice.ErrInvalid].
func (q *Quota) Do(ctx context.Context, cost Cost, call func(context.Context) error) error {
	return q.keeper().Do(ctx, cost, call)
}

// Wait waits for one call and charges it, which makes q a [sluice.Limiter]. It is
// [sluice.ErrInvalid] if a unit besides [Calls] is limited. The Quota does not hear
// how that call ends, so prefer [Quota.Do].
func (q *Quota) Wait(ctx context.Context) error {
	g, err := q.keeper().Acquire(ctx, keeper.Request{})
	if err == nil {
		g.Ignore()
	}
	return err
}

// SetLimits replaces the limits, also for those who wait. What is in use stays so, and
// a waiter whose cost no longer suits the limits gets the error that Do would give.
// While any rate is 0 nothing starts, and the limits recover as the upstream's do.
//
// Each process on a Store states its own limits, so call it in all of them. There a
// count belongs to its algorithm and period, and a limit with new ones starts unused.
func (q *Quota) SetLimits(limits Limits) error { return q.keeper().SetLimits(limits) }

// Stats returns this process's counts:
//
//   - Admitted: tries that were charged. Running: those that have yet to return.
//   - Refused: callers whose deadline fell within a pause.
//   - Completed and Failed: calls of Do that were tried, and returned nil or an error.
//   - Retried: their tries after the first.
//   - Waiting: callers in line or in a backoff. Waited: the sum of their first waits.
//   - Rate: with Adaptive, the calls a second that it now allows.
func (q *Quota) Stats() sluice.Stats { return q.keeper().Stats() }

// Close fails waiting and later callers with [sluice.ErrClosed]. Calls that are running
// go on, but what they settle is no longer counted. Close returns once the Store has
// been told of the refunds and pauses so far. It may be called more than once.
func (q *Quota) Close() { q.keeper().Close() }

// Settle says what a call really cost. ctx is the one that [Quota.Do] gave to the call,
// or that a pool on a Quota gave to its handler, and that call must not have returned.
// With any other ctx, or if actual lacks a limited unit, Settle is [sluice.ErrInvalid].
// Only [Calls] may be left out, and then stays as it was charged.
//
// What the estimate overstated is given back, as far as the limit has not recovered it
// already. An excess is charged now, even if it does not fit. Waiters feel either at
// once in this process, and within a second in others. Settle does not block, and may
// be called again with a new total. But only the estimate can be given back, and only
// once: an excess stays charged, whatever a later total says.
func Settle(ctx context.Context, actual Cost) error {
	g := keeper.From(ctx)
	if g == nil {
		return check.Invalid("ctx", "it is not that of a call of Quota.Do, or of a handler whose pool has a Quota as its Limiter")
	}
	return g.Settle(actual)
}
