package adapt_test

import (
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/testkit/upstream"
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
	now, late time.Duration
	flying    []answer // for serve; the earliest first
}

type answer struct {
	at   time.Duration
	call adapt.Call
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
	tl.now = max(tl.now, tl.Due())
	return tl.Start(tl.now, tl.late)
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

// serve makes calls for d, each accepted after its latency, and returns how many started.
func (tl *timeline) serve(d time.Duration, latency func() time.Duration) (started int) {
	for end := tl.now + d; ; {
		switch due := max(tl.now, tl.Due()); {
		case len(tl.flying) > 0 && tl.flying[0].at <= min(due, end):
			tl.now = tl.flying[0].at
			tl.Accepted(tl.now, tl.flying[0].call)
			tl.flying = tl.flying[1:]
		case due < end:
			call := tl.start()
			at := tl.now + latency()
			i := sort.Search(len(tl.flying), func(i int) bool { return tl.flying[i].at > at })
			tl.flying = slices.Insert(tl.flying, i, answer{at, call})
			started++
		default:
			tl.now = end
			return started
		}
	}
}

func always(latency time.Duration) func() time.Duration {
	return func() time.Duration { return latency }
}

// bucket returns a server that allows limit calls a second, with a Burst of that many.
func (tl *timeline) bucket(limit float64) func() bool { return tl.bucketOf(limit, max(limit, 1)) }

func (tl *timeline) bucketOf(limit, burst float64) func() bool {
	tokens, last := burst, tl.now
	return func() bool {
		tokens, last = min(burst, tokens+(tl.now-last).Seconds()*limit), tl.now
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
