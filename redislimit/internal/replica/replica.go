// Package replica decides claims in memory, and settles with Redis afterwards.
//
// It keeps an account (account.go) of each count. It decides plain claims from those (local.go),
// and exchanges them with Redis (sync.go). All else goes straight to Redis (direct.go).
package replica

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/script"
)

const maxAccounts = 2_000_000

// Config is a valid redislimit.ReplicaConfig, with its defaults filled in.
type Config struct {
	SyncEvery time.Duration
	Slack     float64
	Replicas  int64
}

// Replica is the inside of a redislimit.Replica, which documents it. It is a reserve.Store.
type Replica struct {
	redis  *script.Client
	cfg    Config
	clock  pace.Origin
	failed atomic.Uint64 // exchanges

	wake  chan struct{} // the first account has opened
	hurry chan struct{} // the next exchange should come early
	stop  chan struct{}
	done  chan struct{}

	mu         sync.Mutex
	accounts   map[reserve.ID]*account
	all        container.Ring[*account] // in the order of the sweep
	queue      container.Ring[*account] // for the next exchange
	pauses     limit.Pauses             // those that began while cut off
	nextReply  time.Duration            // when an exchange is next expected to end
	failures   int                      // exchanges in a row in which nothing got through
	exchanging bool
	exchanged  chan struct{} // closed when the exchange under way ends, or else the next
	closed     bool
}

// New returns a Replica, which closes redis when it is closed itself.
func New(redis *script.Client, cfg Config) *Replica {
	r := &Replica{
		redis:     redis,
		cfg:       cfg,
		clock:     pace.Unix(),
		wake:      make(chan struct{}, 1),
		hurry:     make(chan struct{}, 1),
		stop:      make(chan struct{}),
		done:      make(chan struct{}),
		exchanged: make(chan struct{}),
		accounts:  make(map[reserve.ID]*account),
	}
	go r.run()
	return r
}

// Reserve implements reserve.Store.
func (r *Replica) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	if err := cmp.Or(ctx.Err(), script.Check(req)); err != nil {
		return err
	}
	switch {
	case req.Reset:
		return r.reset(ctx, req, reply)
	case script.IsClaim(req):
		return r.decide(ctx, req, reply)
	}
	return r.direct(ctx, req, reply)
}

// now is on the Replica's own clock. It is never a whole microsecond, as every time from Redis is,
// so a refund shows which of the two made its charge.
func (r *Replica) now() time.Duration { return r.clock.Now().Truncate(time.Microsecond) + 1 }

// find appends the account of each limit, and notes interest in it. Those that are new are not
// kept until they are opened. The lock is held.
func (r *Replica) find(accounts []*account, limits []reserve.Limit, now time.Duration) []*account {
	for i := range limits {
		l := &limits[i]
		id := l.ID()
		a := r.accounts[id]
		if a == nil {
			a = newAccount(l)
			if twin := slices.IndexFunc(accounts, func(a *account) bool { return a.limit.ID() == id }); twin >= 0 {
				a = accounts[twin]
			}
		}
		if l.Rate.N > 0 {
			r.ask(a, l, now)
		}
		accounts = append(accounts, a)
	}
	return accounts
}

// ask notes interest in an account, so that the next exchange includes it.
func (r *Replica) ask(a *account, l *reserve.Limit, now time.Duration) {
	if _, ceiling := leeway(l, r.cfg.Slack); !a.queued || ceiling > a.ceiling {
		a.ceiling = ceiling
	}
	a.asked = now
	if a.open {
		r.enqueue(a)
	}
}

// checkRoom returns ErrFull if one of the accounts is new, and cannot be kept.
func (r *Replica) checkRoom(accounts []*account) error {
	if len(r.accounts) >= maxAccounts && slices.ContainsFunc(accounts, func(a *account) bool { return !a.open }) {
		return fmt.Errorf("%w: the replica holds %d counts", sluice.ErrFull, maxAccounts)
	}
	return nil
}

// keep opens an account, if it is new.
func (r *Replica) keep(a *account, now time.Duration) {
	if a.open {
		return
	}
	if r.all.Len() == 0 {
		r.nextReply = now + r.cfg.SyncEvery
		signal(r.wake)
	}
	a.open, a.limit.Key = true, strings.Clone(a.limit.Key) // it may be part of something large
	r.accounts[a.limit.ID()] = a
	r.all.Push(a)
	r.enqueue(a)
}

// reset forgets counts here and in Redis.
func (r *Replica) reset(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	r.mu.Lock()
	var underWay <-chan struct{}
	for i := range req.Limits {
		if a := r.accounts[req.Limits[i].ID()]; a != nil {
			r.forget(a)
			if r.exchanging {
				underWay = r.exchanged
			}
		}
	}
	r.mu.Unlock()
	// An exchange under way could charge a count again after it has been deleted.
	if underWay != nil {
		select {
		case <-underWay:
		case <-ctx.Done():
		}
	}
	return r.redis.Reserve(ctx, req, reply)
}

func (r *Replica) forget(a *account) {
	a.open = false
	delete(r.accounts, a.limit.ID())
}

// FailedExchanges returns how many exchanges have failed, in whole or in part.
func (r *Replica) FailedExchanges() uint64 { return r.failed.Load() }

// Room returns how many more counts r can hold, and how many in all.
func (r *Replica) Room() (free, total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maxAccounts - len(r.accounts), maxAccounts
}

// Close makes a last exchange, and joins the Replica's goroutines.
func (r *Replica) Close() {
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		close(r.stop)
	}
	r.mu.Unlock()
	<-r.done
}
