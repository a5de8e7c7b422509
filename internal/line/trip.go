package line

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// Store is where a Line's counts are.
type Store struct {
	reserve.Store
	Kind Kind
}

// Kind is a kind of Store.
type Kind uint8

// The kinds.
const (
	Distant  Kind = iota // it blocks, so each request has a goroutine
	InMemory             // it never blocks
	Private              // it never blocks, and no Line outside the Family uses it
	Users                // it is a user's own: see [UsersStore]
)

// StoreOf returns one of our Stores as a Line sees it.
func StoreOf(in reserve.Inside) Store {
	if in.InMemory {
		return Store{in.Store, InMemory}
	}
	return Store{in.Store, Distant}
}

// Blocks reports whether the Store's Reserve may take time.
func (s Store) Blocks() bool { return s.Kind == Distant || s.Kind == Users }

// news is what the Store has yet to hear.
type news struct {
	corrections []correction
	pause       bool // the Line's
	rates       bool // the limits have changed
}

type correction struct {
	limit   *reserve.Limit // as it was when the call was charged
	receipt receipt
	n       int64
}

func (n *news) any() bool { return len(n.corrections) > 0 || n.pause || n.rates }

// correct adds a correction to the news.
func (l *Line) correct(limit *reserve.Limit, r receipt, n int64) {
	if n != 0 {
		l.news.corrections = append(l.news.corrections, correction{limit, r, n})
		l.forgetRefusal()
	}
}

// trip is the latest request, and its reply.
type trip struct {
	out      bool // req and reply belong to a goroutine
	req      reserve.Request
	reply    reserve.Reply
	limits   *Limits       // that req was made under
	headroom float64       // that its calls leave unused, unless they are Urgent
	keepFor  time.Duration // how long they may be drawn on
	delay    delay
	outdated bool // room may have been made since it left

	orderedAt time.Duration // when the Line last looked for calls to order
	booked    int           // calls, by the latest request that booked any
	tightest  int           // the index of the limit that last made a call wait, or -1

	roundTrip time.Duration
	skew      time.Duration      // the Store's clock less ours, by the latest reply
	answered  chan struct{}      // made by awaitReply, and closed by the reply
	interrupt context.CancelFunc // of a user's Take
}

// span is how long the calls of one request last: enough to ask for the next, even with a late timer.
func (l *Line) span() time.Duration { return l.trip.roundTrip + pace.MaxLate }

// ask sends a request if one is due. If that was answered at once, the Line may have changed.
// Otherwise it returns when to call it again. first is the first waiter or nil, and cannot start
// before opens.
func (l *Line) ask(m pace.Moment, first *Call, opens time.Duration) (again time.Duration, answered bool) {
	if l.trip.out {
		return arith.Never, false
	}
	orderAt, renewAt := l.nextOrder(first, opens, m.Now), l.renewalDue()
	// A hold that nobody is about to use would keep others waiting for nothing.
	letGo := l.refusal.ticket != 0 && (first == nil || opens > m.Now+l.span())
	hasNews := l.news.any() || letGo || renewAt <= m.Now
	if !hasNews && orderAt > m.Now {
		return min(orderAt, renewAt), false
	}
	if l.failure.retry > m.Now {
		return l.failure.retry, false
	}

	l.begin(first, m.Now)
	if orderAt <= m.Now || l.refusal.ticket != 0 && !letGo { // a request with no calls gives up the ticket
		l.order(m, first)
	}
	if len(l.trip.req.Calls) == 0 && !hasNews {
		return renewAt, false // the stock covers everybody
	}
	l.addNews(m.Now)
	l.trip.req.Waiter.Ticket = l.ticketFor(first, m.Now)
	return arith.Never, l.send(first)
}

// nextOrder returns when to ask for more calls.
func (l *Line) nextOrder(first *Call, opens, now time.Duration) time.Duration {
	if opens == arith.Never || first == nil && !l.expectsCallers(now) {
		return arith.Never
	}
	at := opens - l.trip.roundTrip
	if len(l.stock) > 0 {
		// Ask in time for the end of the stock, but not for each newcomer while half of it is left.
		end := l.stock[len(l.stock)-1].at
		at = max(at, end-l.span(), end-(end-l.trip.orderedAt)/2)
	}
	if len(l.stock) > 0 || first != nil && l.refusal.standsFor(first) {
		if l.config.Family.asksFor(l) {
			return arith.Never
		}
		at = max(at, l.refusal.retry)
	}
	return at
}

// expectsCallers reports whether to ask for spare calls though nobody waits, so that the next caller
// need not wait for a round trip.
func (l *Line) expectsCallers(now time.Duration) bool {
	if l.config.Store.Kind != Distant || l.closed || l.config.Limits.Stopped {
		return false
	}
	return l.refusal.ticket == 0 && l.demand.callsAt(now) > 1
}

// waiter returns the Line as the Store sees it.
func (l *Line) waiter() reserve.Waiter {
	return reserve.Waiter{ID: l.id, Tier: int(First), Lease: l.longestSilence() + 4*l.span(), Scopes: l.config.Scopes}
}

// begin starts a request with no calls.
func (l *Line) begin(first *Call, now time.Duration) {
	req := &l.trip.req
	*req = reserve.Request{
		Limits: append(req.Limits[:0], l.config.Limits.List...), Corrections: req.Corrections[:0], Calls: req.Calls[:0],
		MaxWait: 2 * l.span(), Waiter: l.waiter(),
	}
	if first != nil { // book nothing that it will not be there for
		req.MaxWait = max(min(req.MaxWait, first.giveUp-now-l.trip.roundTrip), 0)
	}
}

// addNews moves the news into the request. A correction of a count that is no longer among the limits is dropped.
func (l *Line) addNews(now time.Duration) {
	req := &l.trip.req
	l.addRenewals(now)
	for _, c := range l.news.corrections {
		if i := slices.IndexFunc(req.Limits, func(l reserve.Limit) bool { return l.ID() == c.limit.ID() }); i >= 0 {
			shift := c.limit.Margin + c.receipt.delay.on(c.limit) - req.Limits[i].Margin
			req.Corrections = append(req.Corrections, reserve.Correction{Limit: i, Start: c.receipt.start, N: c.n, Shift: shift})
		}
	}
	if l.news.pause {
		req.Waiter.Pause = max(l.pausedUntil-now, 0)
	}
	l.news = news{corrections: l.news.corrections[:0]}
}

// send sends the request, and reports whether it was answered at once.
func (l *Line) send(first *Call) (answered bool) {
	t, store := &l.trip, l.config.Store
	t.limits, t.outdated = l.config.Limits, false
	switch {
	case store.Kind == Users && len(t.req.Calls) > 0:
		l.sendAsCaller(first)
	case store.Kind == Distant:
		t.out = true
		go func() {
			left := l.loop.Now()
			l.returned(left, store.Reserve(context.Background(), &t.req, &t.reply))
		}()
	default:
		err := store.Reserve(context.Background(), &t.req, &t.reply)
		if store.Kind == InMemory {
			l.loop.Peek() // starts count from the Store's reading of the clock, so ours must not be the earlier
		}
		l.receive(err)
	}
	return !t.out
}

// returned ends the goroutine of a request that left at the given time.
func (l *Line) returned(left time.Duration, err error) {
	took := min(l.loop.Now()-left, time.Second)
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &l.trip
	t.out, t.interrupt = false, nil
	if t.answered != nil {
		close(t.answered)
		t.answered = nil
	}
	if err == nil {
		t.roundTrip = max(took, t.roundTrip-(t.roundTrip-took)/4) // quick to rise, slow to fall
	}
	l.loop.Peek()
	l.receive(err)
	l.loop.Serve()
}

// receive takes in the answer to the request.
func (l *Line) receive(err error) {
	t, now := &l.trip, l.Then()
	if err != nil {
		l.failed(err, now)
		return
	}
	l.failure, t.skew = failure{}, t.reply.Now-now
	l.renewed(t.reply.Now)
	if t.reply.Paused > 0 && t.req.Waiter.Pause < t.reply.Paused {
		l.pauseUntil(arith.Add(now, t.reply.Paused))
	}
	current := t.limits == l.config.Limits && !l.closed
	starts := t.reply.Starts
	t.booked = cmp.Or(len(starts), t.booked)
	for _, call := range t.req.Calls {
		booked := starts[:min(call.Times, len(starts))]
		starts = starts[len(booked):]
		for _, start := range booked {
			l.stockUp(call, now+start-t.reply.Now, receipt{start, t.delay}, current)
		}
	}
	if current && len(t.req.Calls) > 0 {
		t.tightest = t.reply.Tightest()
	}
	l.noteRefusal(now, current)
}

// stockUp keeps a call that was booked, or gives it back if its limits are no longer current.
func (l *Line) stockUp(call reserve.Call, at time.Duration, r receipt, current bool) {
	if !current {
		for i, n := range call.Cost {
			l.correct(&l.trip.limits.List[i], r, -n)
		}
		return
	}
	b := booking{left: call.Cost, at: at, stale: at + l.trip.keepFor, receipt: r}
	if !call.Urgent {
		b.headroom = l.trip.headroom
	}
	l.stock.put(b)
}

func (l *Line) awaitReply(ctx context.Context) {
	if l.trip.answered == nil {
		l.trip.answered = make(chan struct{})
	}
	answered := l.trip.answered
	l.mu.Unlock()
	defer l.mu.Lock()
	select {
	case <-answered:
	case <-ctx.Done():
	}
}
