package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/retry"
)

// Do is quota.Quota.Do.
func (k *Keeper) Do(ctx context.Context, cost map[string]int, call func(context.Context) error) error {
	if call == nil {
		return check.Invalid("call", "nil")
	}
	if k.chargedFor(ctx) {
		return check.Invalid("ctx", "it belongs to a handler whose pool has this Quota or its Parent as its Limiter, so the call is paid for already")
	}
	var history adapt.History
	var last error // of the latest try
	request := Request{Cost: cost}
	for attempt, used := int32(1), 0; ; attempt++ {
		g, err := k.Acquire(ctx, request)
		if err != nil {
			return k.interrupted(err, last)
		}
		g.attempt = attempt
		again, err := g.try(ctx, call)
		if again == nil {
			return err
		}
		last = err

		verdict := adapt.Verdict{UsesAttempt: true}
		if again.Backoff {
			g.Ignore()
		} else {
			verdict = g.Refused(Refusal{After: again.After, History: &history})
		}
		if verdict.UsesAttempt {
			used++
		}
		wait, final := k.plan.retry.Wait(last, again, used)
		if final != nil {
			return k.gaveUp(final, again)
		}
		request.Retry, request.BackOfLine = true, verdict.Behind > 0
		if again.Backoff {
			if err := k.sleep(ctx, wait); err != nil {
				return k.interrupted(err, last)
			}
		}
	}
}

// gaveUp returns the error of a Do that gets no other try. If its pause outlasts MaxWait that is
// ErrDropped too, so that a caller who falls over to another Quota has one error to look for.
func (k *Keeper) gaveUp(final error, again *retry.Error) error {
	k.plan.totals.Failed.Add(1)
	if k.plan.maxWait > 0 && !again.Backoff && again.After > k.plan.maxWait {
		return fmt.Errorf("%w; %w", sluice.ErrDropped, final)
	}
	return final
}

// chargedFor reports whether ctx belongs to a running handler that k or an ancestor has charged for.
func (k *Keeper) chargedFor(ctx context.Context) bool {
	for g := From(ctx); g != nil; g = From(g.parent) {
		if k.under(g.keeper) && g.attempt == 0 {
			k.lock()
			defer k.unlock()
			return g.charge != nil
		}
	}
	return false
}

// try makes the call. It ends the Grant, unless the call asks for another try.
func (g *Grant) try(ctx context.Context, call func(context.Context) error) (again *retry.Error, err error) {
	k, accepted := g.keeper, false
	defer func() { // also after a panic
		if accepted {
			g.end(true, &k.plan.totals.Completed)
		} else if again == nil {
			g.end(false, &k.plan.totals.Failed)
		}
	}()
	err = call(g.Context(ctx))
	accepted = err == nil
	again, _ = errors.AsType[*retry.Error](err)
	return again, err
}

// interrupted returns the error of a Do whose wait failed, after a try that ended in last, if any.
func (k *Keeper) interrupted(err, last error) error {
	if last == nil {
		return err
	}
	k.plan.totals.Failed.Add(1)
	return fmt.Errorf("%w; %w", err, retry.Final("before another try", last))
}

// sleep waits out a Backoff.
func (k *Keeper) sleep(ctx context.Context, d time.Duration) error {
	k.lock()
	if k.closing == nil {
		k.closing = make(chan struct{})
	}
	ended, closing := k.ended, k.closing
	k.unlock()
	if ended != nil || d <= 0 {
		return ended
	}
	k.plan.totals.waiting.Add(1)
	defer k.plan.totals.waiting.Add(-1)
	select {
	case <-time.After(d):
		return nil
	case <-closing:
		return sluice.ErrClosed
	case <-ctx.Done():
		return contextError(ctx, fmt.Sprintf(", while waiting for a backoff of %v", rounded(d)))
	}
}
