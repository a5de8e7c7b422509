package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/retry"
)

// Request describes a call.
type Request struct {
	Cost map[string]int // nil: one call
	// A Retry was tried before. It goes ahead of those that were not, unless it is sent to the
	// BackOfLine because it keeps being refused.
	Retry, BackOfLine bool

	// A Lower call never holds up one that is not, and leaves Headroom, a part of each limit,
	// unused. It may use a limit's Headroom once it has waited as long as that limit takes to
	// come back whole. Waited is how long it had been next to start before this request.
	Lower    bool
	Headroom float64
	Waited   time.Duration
}

func (r *Request) tier() line.Tier {
	switch {
	case r.Lower:
		return line.Lower
	case r.Retry && !r.BackOfLine:
		return line.Again
	}
	return line.First
}

// Acquire blocks until the call has been charged and may start. If it fails, nothing was
// charged. An error that is about this call alone is a *CostError.
func (k *Keeper) Acquire(ctx context.Context, r Request) (*Grant, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx, "")
	}
	c := newCharge(k, r)
	c.call.Deadline, _ = ctx.Deadline()
	patient := ctx
	if k.plan.maxWait > 0 {
		var cancel context.CancelFunc
		patient, cancel = context.WithTimeout(ctx, k.plan.maxWait+1) // a start at MaxWait is in time
		defer cancel()
	}

	k.lock()
	err := k.ended
	if err == nil {
		err = c.Reprice()
	}
	if err != nil || k.startAtOnce(c) {
		k.unlock()
	} else {
		c.beginWait()
		if err = k.line.Wait(patient, &c.call); err != nil {
			err = c.failed(ctx, err)
		}
	}
	if err != nil {
		return nil, err
	}
	return &Grant{charge: c, keeper: k, waited: c.call.Held}, nil
}

func (k *Keeper) startAtOnce(c *charge) bool {
	return k.family.store.isPrivate() && k.line.StartAtOnce(&c.call, (*privateStore)(k))
}

// failed counts a wait that ended in err, and returns the error for its caller.
func (c *charge) failed(ctx context.Context, err error) error {
	totals, ctxErr := c.owner.plan.totals, ctx.Err()
	c.endWait()
	_, paused := errors.AsType[*retry.PausedError](err)
	if paused || errors.Is(err, retry.ErrDoomed) {
		totals.refused.Add(1)
		return &waitError{err.Error(), []error{err}}
	}
	obstacle := c.call.Obstacle
	if obstacle != nil && ctxErr != nil {
		return contextError(ctx, c.explain(), obstacle.Failure)
	}
	if obstacle != nil { // it was MaxWait that ended
		err = &waitError{"it gave up" + c.explain(), []error{obstacle.Failure}}
	} else if _, late := errors.AsType[*line.LateError](err); !late {
		return err
	}
	totals.dropped.Add(1)
	return &CostError{fmt.Errorf("%w: MaxWait is %v, and %w", sluice.ErrDropped, c.owner.plan.maxWait, err)}
}

// explain says what a caller whose context ended was waiting for.
func (c *charge) explain() string {
	o, what := c.call.Obstacle, "its turn"
	switch {
	case o.Pause > 0:
		what = fmt.Sprintf("a pause that lasts another %v", rounded(o.Pause))
	case o.Stopped:
		what = "a rate of 0 to be raised"
	case o.Failure != nil:
		what = fmt.Sprintf("a store that fails: %v", o.Failure)
	case o.Owner != "":
		what = o.Owner
	case o.Limit >= 0:
		what = c.terms.describe(o.Limit)
	case o.Asking:
		what = "the store's answer"
	}
	return fmt.Sprintf(", after waiting %v for %s", rounded(c.call.Waited), what)
}

func rounded(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

// contextError returns the error of a caller whose context has ended. It matches the context's error, its
// cause, and any further errors.
func contextError(ctx context.Context, detail string, more ...error) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(err, cause) && detail == "" {
		return err
	}
	return &waitError{fmt.Sprintf("sluice: %v%s", cause, detail), append(more, err, cause)}
}

// waitError is the error of a wait that was given up.
type waitError struct {
	text   string
	causes []error // some may be nil
}

func (e *waitError) Error() string { return e.text }
func (e *waitError) Unwrap() error { return errors.Join(e.causes...) }

// Timeout and Temporary make it a net.Error. url.Error looks for them on the error itself, and does not unwrap it.
func (e *waitError) Timeout() bool   { return errors.Is(e, context.DeadlineExceeded) }
func (e *waitError) Temporary() bool { return e.Timeout() }
