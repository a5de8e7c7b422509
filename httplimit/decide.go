package httplimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// counts is the Store that a Middleware counts in while all is well.
type counts struct {
	sluice.Store
	reserver reserve.Store // nil for a user's Store, which cannot book
}

// decide puts the charges to the Store or, if that fails, decides in memory. If the Store can
// book, it admits them for a start up to ahead from now, and decide returns the wait until then.
func (m *Middleware) decide(ctx context.Context, cs charges, ahead time.Duration) (wait time.Duration, err error) {
	for i := range cs {
		if c := &cs[i]; c.N > c.Limit.Quota() && c.Limit.Rate.N > 0 { // it can never fit
			cs.forget()
			c.refuse(arith.Never)
			return 0, nil
		}
	}
	switch {
	case len(cs) == 0 || len(cs) == 1 && cs[0].behind: // there is nothing to ask
	case m.shared == nil:
		wait, err = m.store.take(ctx, cs, ahead)
	default:
		wait, err = m.takeShared(ctx, cs, ahead)
	}
	if err != nil && errors.Is(err, sluice.ErrFull) {
		for i := range cs {
			cs[i].refuse(time.Second) // nobody knows when a key will make room
		}
		m.onError(fmt.Errorf("httplimit: no room to count a new client: %w", err))
		return 0, nil
	}
	return wait, err
}

// take puts the charges to the Store in the cheapest way that will do, and records its answers.
func (s *counts) take(ctx context.Context, cs charges, ahead time.Duration) (wait time.Duration, err error) {
	refundable := ahead > 0 || cs.refundable()
	switch {
	case refundable && s.reserver != nil:
		return s.book(ctx, cs, ahead)
	case refundable: // a user's Store that embeds one of ours
		tab := new(limit.Tab)
		for i := range cs {
			cs[i].refund = func(ctx context.Context) error { return tab.Refund(ctx, i) }
		}
		ctx = tab.Open(ctx)
	case len(cs) == 1:
		cs[0].Decision, err = s.Take(ctx, cs[0].Claim)
		return 0, err
	}
	ds, err := s.TakeAll(ctx, cs.appendClaims(make([]sluice.Claim, 0, len(cs))))
	cs.record(ds, limit.Booking{})
	return 0, err
}

// book is take on one of our own Stores, for charges that may start later or be refunded.
func (s *counts) book(ctx context.Context, cs charges, ahead time.Duration) (wait time.Duration, err error) {
	claims := cs.appendClaims(make([]sluice.Claim, 0, 2)) // on the stack
	ds := make([]sluice.Decision, len(cs))
	booking, err := limit.Decide(ctx, s.reserver, limit.Mode{MaxWait: ahead, Refundable: true}, claims, ds)
	cs.record(ds, booking)
	return booking.Wait, err
}

// takeShared is take on a Store that may fail. It notes the answers, and goes on from them in memory if it does.
func (m *Middleware) takeShared(ctx context.Context, cs charges, ahead time.Duration) (time.Duration, error) {
	sent := time.Now()
	wait, err := m.store.take(ctx, cs, ahead)
	failed := err != nil && ctx.Err() == nil && !errors.Is(err, sluice.ErrFull)
	if m.failing.Load() != failed && ctx.Err() == nil { // a write on each request would make the cores contend
		m.failing.Store(failed)
	}
	for i := range cs {
		c := &cs[i]
		c.storeFailed = failed
		if failed {
			c.rule.failed.Add(1)
		} else if err == nil && !c.behind {
			d := c.Decision
			d.ResetAfter += wait // a note's times count from now
			m.fallback.Note(c.Claim, d, sent)
		}
	}
	if !failed {
		return wait, err
	}
	m.onError(fmt.Errorf("httplimit: limiting in this process alone: %w", err))
	ds, booking, err := m.fallback.Decide(ctx, cs.appendClaims(nil), cs.refundable())
	cs.record(ds, booking)
	return 0, err
}

// refund gives back the admitted charges whose rules do not count this status.
func (m *Middleware) refund(ctx context.Context, cs charges, status int) {
	for i := range cs {
		c := &cs[i]
		if !c.Allowed || c.rule.Count == nil || c.rule.Count(status) {
			continue
		}
		if err := m.giveBack(ctx, c); err != nil {
			m.onError(fmt.Errorf("httplimit: rule %q may count a response with status %d: %w", c.rule.Name, status, err))
		}
	}
}

// cancel gives back the charges of a request that was booked, and will not run.
func (m *Middleware) cancel(ctx context.Context, cs charges) {
	for i := range cs {
		if err := m.giveBack(ctx, &cs[i]); err != nil && !errors.Is(err, sluice.ErrClosed) {
			m.onError(fmt.Errorf("httplimit: rule %q may count a held request that never ran: %w", cs[i].rule.Name, err))
		}
	}
}

// giveBack refunds a charge where it was made, even if the request has ended.
func (m *Middleware) giveBack(ctx context.Context, c *charge) error {
	ctx = context.WithoutCancel(ctx)
	if c.storeFailed {
		return m.fallback.Refund(ctx, c.Claim, c.start)
	}
	var err error
	if c.refund != nil {
		err = c.refund(ctx)
	} else {
		err = limit.Refund(ctx, m.store.reserver, c.Claim, c.start)
	}
	if m.shared == nil {
		return err
	}
	if err != nil {
		c.rule.failed.Add(1)
		return err
	}
	m.fallback.Refunded(c.Claim)
	return nil
}
