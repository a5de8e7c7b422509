package adapt_test

import (
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/upstream"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
)

func perSecond(n int) arith.Rate { return arith.Rate{N: n, Per: second} }

// timeline drives a Controller by hand. Unless a test says otherwise, each call starts
// as soon as it is due and is answered at once.
type timeline struct {
	adapt.Controller
	now time.Duration
}

func newTimeline(ceiling int) *timeline {
	return &timeline{Controller: adapt.New(perSecond(ceiling), 0)}
}

// settledAt returns a timeline that has run at its ceiling for five minutes.
func settledAt(ceiling int) *timeline {
	tl := newTimeline(ceiling)
	tl.acceptFor(5 * minute)
	return tl
}

func (tl *timeline) start() adapt.Call {
	tl.now = max(tl.now, tl.Due(tl.now))
	return tl.Start(tl.now, 0)
}

func (tl *timeline) accept(calls int) {
	for range calls {
		call := tl.start()
		tl.Accepted(tl.now, call)
	}
}

func (tl *timeline) refuse(wait time.Duration, item *adapt.History) adapt.Verdict {
	call := tl.start()
	return tl.Refused(tl.now, call, wait, item)
}

func (tl *timeline) acceptFor(d time.Duration) {
	tl.run(d, func() bool { return true })
}

// run makes calls for d, and returns how many were accepted and refused.
func (tl *timeline) run(d time.Duration, admit func() bool) (accepted, refused int) {
	for end := tl.now + d; tl.now < end; {
		if call := tl.start(); admit() {
			tl.Accepted(tl.now, call)
			accepted++
		} else {
			tl.Refused(tl.now, call, 0, nil)
			refused++
		}
	}
	return accepted, refused
}

// bucket returns a server that allows limit calls a second, with a Burst of that many.
func (tl *timeline) bucket(limit float64) func() bool {
	tokens, last := limit, tl.now
	return func() bool {
		tokens, last = min(max(limit, 1), tokens+(tl.now-last).Seconds()*limit), tl.now
		if tokens < 1 {
			return false
		}
		tokens--
		return true
	}
}

// play runs ten minutes against a simulated server, with a ceiling of ten times its limit.
func play(kind string, limit float64, latency time.Duration, watch func(time.Duration, *adapt.Controller, upstream.Reply)) upstream.Score {
	s := upstream.New(upstream.Named(kind), limit, latency, 7)
	upstream.Play(s, perSecond(int(10*s.Limit)), upstream.Length, watch)
	return s.Score()
}
