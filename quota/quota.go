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
	// Limits are the upstream's limits, as it states them. Each rate must be above 0. They
	// are required, unless there is a Parent or an InFlight.
	//
	// Under a sliding window on [Calls] of a minute or less, which is what "10/s" means, calls
	// are spread evenly at 95% of the rate. To send in bunches, use another algorithm.
	Limits Limits
	// Parent is a Quota whose limits apply too, as an account's do to each model's. A call is
	// charged on both or neither. A refusal pauses the Quota that it was made through, with
	// its children. A child needs a Key, and uses its Parent's Store. A Parent cannot be Adaptive.
	Parent *Quota
	// Store shares the counts, the order of waiters and the pauses with the Quotas of other
	// processes that have the same Key. It must be a Store of package meter, filelimit or
	// redislimit, or embed one, whose own Take is then not called. Close it after the Quota.
	// Nil: this process alone.
	Store sluice.Store
	// Key names the upstream's account in the Store, or a child within its Parent. It is
	// required with either.
	Key string
	// InFlight is the most calls running at once, in all the processes on the Store. Those of
	// a process that died stop counting within 30 seconds. 0: no bound.
	InFlight int
	// MaxWait bounds the wait for each try, and not the call. A try that cannot start within it
	// gets [sluice.ErrDropped], at once if a pause or the counts show that. On a distant Store
	// it must cover a round trip. 0: no bound.
	MaxWait time.Duration
	// Margin is how much later than its start a call may reach the upstream. A charge
	// counts at once, and comes back as if it had been made Margin later. So it takes its share
	// of a bucket's Burst.
	//
	// 0 means a twentieth of the time that each limit takes to come back whole, and at
	// most a second. Calls that are spread evenly need none. Against a token bucket with a tiny
	// Burst the default is too little, so set it to the network's jitter. Negative: none.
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
// While its Store fails, no call starts. A caller keeps trying until the Store has failed
// for a minute of its wait, then returns the Store's error. A denied password is returned at once.
type Quota keeper.Keeper

// New returns a Quota, which the caller must close. Errors wrap [sluice.ErrInvalid], but
// under a Parent that is closed, the error is [sluice.ErrClosed].
func New(c Config) (*Quota, error) {
	plan, err := keeper.NewPlan(keeper.Config{
		Limits: c.Limits, Store: c.Store, Margin: c.Margin, Adaptive: c.Adaptive, Attempts: c.Attempts, MaxPause: c.MaxPause,
		InFlight: c.InFlight, MaxWait: c.MaxWait, InFamily: c.Parent != nil,
	})
	switch {
	case err != nil:
		return nil, err
	case c.Key == "" && (c.Store != nil || c.Parent != nil):
		return nil, check.Invalid("Key", "empty, but a Quota with a Store or a Parent needs one")
	case c.Parent == nil:
		return (*Quota)(plan.Keeper(c.Key)), nil
	case c.Parent.keeper().Adaptive():
		return nil, check.Invalid("Parent", "it is Adaptive, and would not hear how its children's calls end")
	}
	child, err := c.Parent.keeper().Child(plan, c.Key)
	return (*Quota)(child), err
}

func (q *Quota) keeper() *keeper.Keeper { return (*keeper.Keeper)(q) }

// Do waits until the limits have room for cost, charges it, and runs call on the
// caller's goroutine. It returns call's error, unless that asks for another try:
//
//   - [sluice.RetryAfter] is a refusal. It pauses everybody on the Quota, and on its
//     Store and Key, and the try gets back every unit but [Calls], unless it was settled.
//     If it names no time the pause is one interval of the rate, doubling with each
//     further refusal in a row, up to a minute.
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
// [context.DeadlineExceeded]. So does that of a caller who has waited until it has less time
// left than recent calls took, while others wait behind it. A wait that fails costs nothing.
//
// In the handler of a pool whose Limiter is q, or its Parent, the call is paid for already, so
// there Do is [sluice.ErrInvalid].
func (q *Quota) Do(ctx context.Context, cost Cost, call func(context.Context) error) error {
	return q.keeper().Do(ctx, cost, call)
}

// Wait waits for one call and charges it, which makes q a [sluice.Limiter]. It is
// [sluice.ErrInvalid] if a unit besides [Calls] is limited, or under InFlight. The Quota does
// not hear how that call ends, so prefer [Quota.Do].
func (q *Quota) Wait(ctx context.Context) error {
	if q.keeper().CapsInFlight() {
		return check.Invalid("InFlight", "Wait never hears when the call ends; use Do, or make the Quota the Limiter of a pool")
	}
	g, err := q.keeper().Acquire(ctx, keeper.Request{})
	if err == nil {
		g.Ignore()
	}
	return err
}

// Peek says whether a call of the given cost could start now, and charges nothing. Remaining is
// how many such calls could. RetryAfter is how long the first would wait at least; where nobody
// knows, as for a call in flight to end, it is small but above 0. Its errors are those of Do.
func (q *Quota) Peek(ctx context.Context, cost Cost) (sluice.Decision, error) {
	return q.keeper().Peek(ctx, cost)
}

// SetLimits replaces the limits, also for those who wait and for its children. What is in use stays so, and
// a waiter whose cost no longer suits the limits gets the error that Do would give.
// While any rate is 0 nothing starts, and the limits recover as the upstream's do.
//
// Each process on a Store states its own limits, so call it in all of them. A
// count belongs to its algorithm and period, and a limit with new ones starts unused.
func (q *Quota) SetLimits(limits Limits) error { return q.keeper().SetLimits(limits) }

// Stats returns this process's counts, without those of its children:
//
//   - Admitted: tries that were charged. Running: those that have yet to return.
//   - Refused: callers who were turned away before their deadline. Dropped: those past MaxWait.
//   - Completed and Failed: calls of Do that were tried, and returned nil or an error.
//   - Retried: their tries after the first.
//   - Waiting: callers in line or in a backoff. Waited: the sum of their first waits.
//   - Rate: with Adaptive, the calls a second that it now allows.
func (q *Quota) Stats() sluice.Stats { return q.keeper().Stats() }

// Close fails waiting and later callers with [sluice.ErrClosed], and closes its children. Calls
// that are running go on, but what they settle is no longer counted, and InFlight counts them for at
// most another 20 s. Close returns once the Store has been told of the refunds and pauses so far. It
// may be called more than once.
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
