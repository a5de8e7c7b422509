package line

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
)

// patience is how long a waiter bears with a Store that fails.
const patience = time.Minute

// failure is a Store's run of errors. The zero failure is that of a Store that answers.
type failure struct {
	err   error
	since time.Duration
	retry time.Duration // no request goes before this
}

// failed deals with a request that may or may not have been carried out. Its refunds are dropped
// and its debts go again, since either mistake errs on the safe side.
func (l *Line) failed(err error, now time.Duration) {
	before := l.refusal
	l.refusal = refusal{}
	l.config.Family.update(l, before)
	if l.leftDuringTake(err) {
		return
	}
	f := &l.failure
	if f.err == nil {
		f.since = now
	}
	f.err, f.retry = err, now+min(max(now-f.since, 10*time.Millisecond), poll)
	if l.closed || isFinal(err) {
		l.failEach(func(*Call) error { return err })
		l.news, l.inFlight.renewing, f.retry = news{}, nil, 0
		l.inFlight.renewAt = now + Lease/4
		return
	}

	for i := range l.queues {
		for w := range l.queues[i].All() {
			if end := max(f.since, w.Value.arrived) + patience; end > now {
				f.retry = min(f.retry, end)
				break // those behind it came later
			}
			l.fail(w, fmt.Errorf("sluice: the store has failed for a minute: %w", err))
		}
	}
	l.inFlight.renewing = nil
	if now-f.since >= patience {
		l.news = news{}
		return
	}
	req := &l.trip.req
	for _, c := range req.Corrections {
		if c.N > 0 && l.trip.limits.Roles[c.Limit] != InFlight {
			l.correct(&l.trip.limits.List[c.Limit], receipt{}, c.N)
		}
	}
	l.news.pause = l.news.pause || req.Waiter.Pause > 0
}

// isFinal reports whether asking again cannot help.
func isFinal(err error) bool {
	if _, denied := errors.AsType[*reserve.DeniedError](err); denied {
		return true
	}
	return errors.Is(err, check.ErrClosed) || errors.Is(err, check.ErrInvalid) || errors.Is(err, check.ErrTooLarge)
}
