package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/retry"
)

// Do is quota.Quota.Do.
func (k *Keeper) Do(ctx context.Context, cost map[string]int, call func(context.Context) error) error {
	if call == nil {
		return check.Invalid("call", "nil")
	}
	if k.chargedFor(ctx) {
		return check.Invalid("ctx", "it belongs to a handler whose pool has this Quota as its Limiter, so the call is paid for already")
	}
	var history adapt.History
	var last error // of the latest try
	for attempt, used, tier := int32(1), 0, line.First; ; attempt++ {
		g, err := k.acquire(ctx, Request{Cost: cost, Retry: attempt > 1}, tier)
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
			k.count(&k.stats.Failed)
			return final
		}
		tier = line.Again
		if verdict.Behind > 0 { // it keeps being refused, and must not hold up the rest
			tier = line.First
		}
		if again.Backoff {
			if err := k.sleep(ctx, wait); err != nil {
				return k.interrupted(err, last)
			}
		}
	}
}

// chargedFor reports whether ctx belongs to a running handler that k has charged for.
func (k *Keeper) chargedFor(ctx context.Context) bool {
	for g := From(ctx); g != nil; g = From(g.parent) {
		if g.keeper == k && g.attempt == 0 {
			k.mu.Lock()
			defer k.mu.Unlock()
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
			g.end(true, &k.stats.Completed)
		} else if again == nil {
			g.end(false, &k.stats.Failed)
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
	k.count(&k.stats.Failed)
	return fmt.Errorf("%w; %w", err, retry.Final("before another try", last))
}

func (k *Keeper) count(statistic *uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	*statistic++
}

// sleep waits out a Backoff.
func (k *Keeper) sleep(ctx context.Context, d time.Duration) (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != nil || d <= 0 {
		return k.ended
	}
	if k.closing == nil {
		k.closing = make(chan struct{})
	}
	k.stats.Waiting++
	k.mu.Unlock()
	select {
	case <-time.After(d):
	case <-k.closing:
		err = sluice.ErrClosed
	case <-ctx.Done():
		err = fmt.Errorf("sluice: %w, while waiting for a backoff of %v", ctx.Err(), rounded(d))
	}
	k.mu.Lock()
	k.stats.Waiting--
	return err
}
