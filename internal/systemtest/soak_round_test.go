package systemtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/parts"
	"github.com/sluice/sluice/pool"
)

// round is one life of one type.
type round struct {
	parts.Setup
	parts.Ledger
	budget
	t          *testing.T
	kind, name string
	seed       uint64
	rng        *rand.Rand
	mayFail    bool
	ids        atomic.Int64
	running    atomic.Int32
	starts     *atomic.Int64
	fanOut     func(context.Context, int) error
}

func newRound(t *testing.T, kind string, seed uint64, starts *atomic.Int64) *round {
	rng := rand.New(rand.NewPCG(seed, 0))
	r := &round{t: t, kind: kind, seed: seed, rng: rng, starts: starts}
	r.Setup = parts.Setup{
		Rate: randomRate(rng), Burst: 1 << rng.IntN(5), Workers: 1 + rng.IntN(8), Queue: 1 << rng.IntN(5),
		Took: func(id int) { r.started(); r.Settle(id) }, Handle: r.work, Drop: r.Settle,
	}
	r.name = fmt.Sprintf("%s (%v, Burst %d, Workers %d, Queue %d)", kind, r.Rate, r.Burst, r.Workers, r.Queue)
	r.budget = budget{left: float64(r.Burst), perSecond: r.Rate.N, at: time.Now()}
	return r
}

func randomRate(rng *rand.Rand) sluice.Rate {
	return sluice.PerSecond([]int{300, 1000, 1500, 10_000, 200_000}[rng.IntN(5)])
}

func (r *round) started() {
	r.starts.Add(1)
	if left := r.spend(); left < -1e-3 {
		r.t.Errorf("%s: over its limit by %.2f", r.name, -left)
	}
}

// work is the handler.
func (r *round) work(ctx context.Context, id int) error {
	r.running.Add(1)
	defer r.running.Add(-1)
	if !parts.SharesStart(ctx) {
		r.started()
	}
	switch n := rand.New(rand.NewPCG(r.seed, uint64(id))).IntN(100); {
	case n < 3 && r.mayFail:
		return parts.Failures()[slices.Sorted(maps.Keys(parts.Failures()))[n]]()
	case n < 6 && sluice.Attempt(ctx) < 3:
		return sluice.RetryAfter(time.Duration(n)*100*time.Microsecond, nil)
	case n < 9 && sluice.Attempt(ctx) < 3:
		return sluice.Backoff(time.Duration(n)*100*time.Microsecond, parts.ErrHandler)
	case n < 15 && r.fanOut != nil:
		r.expect(r.Offer(ctx, r.fanOut, int(r.ids.Add(1))))
	case n < 25:
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Duration(n) * 20 * time.Microsecond):
		}
	}
	r.Settle(id)
	return nil
}

// expect fails on an error that nothing in the round explains.
func (r *round) expect(err error) {
	known := []error{sluice.ErrFull, sluice.ErrDropped, sluice.ErrClosed, context.Canceled, context.DeadlineExceeded}
	if err != nil && (!r.mayFail || !parts.IsFailure(err)) && !slices.ContainsFunc(known, func(k error) bool { return errors.Is(err, k) }) {
		r.t.Errorf("%s: %v", r.name, err)
	}
}

func (r *round) assertJoined() {
	assert.Zero(r.t, r.running.Load(), "%s: handlers still running", r.name)
}

// drive calls and tunes a part until the time is up, and ends it amid the calls.
func (r *round) drive(up <-chan time.Time) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if r.rng.IntN(2) == 0 {
		r.mayFail = true
		r.OnError = func(e *sluice.ItemError) error {
			r.Settle(e.Item.(int))
			return nil
		}
	}
	p := parts.Kinds()[r.kind](ctx, r.Setup)
	if r.fanOut = p.Call; p.Unpaced {
		r.setPerSecond(1e9)
	}
	var callers sync.WaitGroup
	var ended atomic.Bool
	for i := range 1 + r.rng.Uint64N(6) {
		callers.Go(func() {
			for rng := rand.New(rand.NewPCG(^r.seed, i)); !ended.Load(); {
				r.callOnce(ctx, p, rng)
			}
		})
	}
	for tuning := true; tuning; {
		select {
		case <-up:
			tuning = false
		case <-time.After(upTo(r.rng, 8*time.Millisecond)):
			r.tune(p)
		}
	}

	closeNow := func() { r.ClosePart(p); r.assertJoined() }
	drain := func() {
		if p.Drain != nil {
			err := p.Drain(context.Background())
			r.assertJoined()
			if r.expect(err); err == nil {
				assert.Empty(r.t, p.Close(), "%s: Drain left work undone", r.name)
			}
		}
	}
	shutdown := func() {
		if p.Shutdown != nil {
			r.expect(p.Shutdown(context.Background()))
			r.assertJoined()
		}
	}
	mixes := [][]func(){
		{closeNow}, {closeNow, closeNow}, {drain, drain}, {drain, closeNow}, {cancel, drain},
		{shutdown}, {shutdown, drain}, {shutdown, closeNow}, {shutdown, cancel},
	}
	parts.Together(mixes[r.rng.IntN(len(mixes))]...)
	closeNow()
	ended.Store(true)
	if p.OwnsNone {
		cancel()
	}
	callers.Wait()
	p.Consumer.Wait()
	assert.Empty(r.t, r.Open, "%s: items lost (1), or seen twice (-1)", r.name)
}

func (r *round) callOnce(ctx context.Context, p *parts.Part, rng *rand.Rand) {
	call := p.Call
	if p.Do != nil && rng.IntN(4) == 0 {
		call = p.Do // its item is settled only if it returns nil
	}
	switch n := rng.IntN(20); {
	case n == 19 && p.Remove != nil:
		for _, id := range p.Remove(rng.Int()) {
			r.Settle(id)
		}
	case n < 2:
		time.Sleep(upTo(rng, 3*time.Millisecond))
	case n < 4:
		p.Stats()
	case n < 9:
		call = p.Try
	case n < 14:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, upTo(rng, time.Millisecond))
		defer cancel()
	}
	r.expect(r.Offer(ctx, call, int(r.ids.Add(1))))
}

func (r *round) tune(p *parts.Part) {
	setRate := func(to sluice.Rate) {
		r.setPerSecond(max(r.Rate.N, to.N)) // either may be in force during the call
		r.expect(p.SetRate(to))
		if to.N > 0 || !p.Refills {
			r.Rate = to
		}
		r.setPerSecond(r.Rate.N)
	}
	switch n := r.rng.IntN(4); {
	case n == 0 && p.SetWorkers != nil:
		r.expect(p.SetWorkers(1 + r.rng.IntN(8)))
	case n == 1 && p.SetRate != nil:
		setRate(sluice.PerSecond(0))
		time.Sleep(upTo(r.rng, 2*time.Millisecond))
		fallthrough
	case n == 2 && p.SetRate != nil:
		setRate(randomRate(r.rng))
	}
}

// stream runs Map or Each to the end, a failure, a deadline or a break.
func (r *round) stream(run parts.Stream) {
	ctx, cancel := context.WithTimeout(context.Background(), upTo(r.rng, 60*time.Millisecond))
	defer cancel()
	ids, next := r.rng.Perm(r.rng.IntN(40)), 0
	wanted := r.rng.IntN(80)
	for _, id := range ids {
		r.Add(id, 1)
	}
	var read atomic.Int64
	begin := time.Now()
	source := func(yield func(int) bool) {
		for _, id := range ids {
			read.Add(1)
			if !yield(id) {
				return
			}
		}
	}
	err := run(ctx, r.Setup, source, func(id int) bool {
		assert.Equal(r.t, ids[next], id, "%s: out of order", r.name)
		next++
		return next != wanted
	})
	r.assertJoined()
	r.expect(err)
	// On a machine that stalls, a source looks blocked, and may lose an item.
	if err != nil && time.Since(begin) < 100*time.Millisecond {
		r.checkUnfinished(ids[:read.Load()], next, pool.Unfinished[int](err))
	}
	if leftEarly := next > 0 && next == wanted; err == nil && !leftEarly {
		assert.Empty(r.t, r.Open, "%s: items lost (1), or seen twice (-1)", r.name)
		assert.True(r.t, r.kind != "Map" || next == len(ids), "%s: %d results of %d", r.name, next, len(ids))
	}
}

// checkUnfinished checks that Map or Each hands back the items that it read and did not finish.
func (r *round) checkUnfinished(read []int, yielded int, left []int) {
	want := read[yielded:]
	if r.kind == "Each" {
		want = slices.DeleteFunc(slices.Clone(read), func(id int) bool { return r.Open[id] == 0 })
	}
	assert.True(r.t, slices.Equal(want, left), "%s: %v are unfinished, want %v", r.name, left, want)
}

// budget is the most starts that a limit can have allowed since it was made, less
// those seen. A start is seen after it is granted, so noise only adds to it.
type budget struct {
	guard     sync.Mutex
	left      float64
	perSecond int
	at        time.Time
}

func (b *budget) accrue() {
	now := time.Now()
	b.left += now.Sub(b.at).Seconds() * float64(b.perSecond)
	b.at = now
}

func (b *budget) setPerSecond(n int) {
	b.guard.Lock()
	defer b.guard.Unlock()
	b.accrue()
	b.perSecond = n
}

func (b *budget) spend() (left float64) {
	b.guard.Lock()
	defer b.guard.Unlock()
	b.accrue()
	b.left--
	return b.left
}
