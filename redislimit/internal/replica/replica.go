// Package replica decides claims in memory, and settles with Redis afterwards.
//
// It keeps an account (account.go) of each count. It decides from those in local.go,
// and exchanges them with Redis in sync.go. Those who wait are served in book.go.
package replica

import (
	"crypto/rand"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/memstore"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

const maxAccounts = 2_000_000

// Config is a valid redislimit.ReplicaConfig, with its defaults filled in.
type Config struct {
	Prefix    string
	SyncEvery time.Duration
	Slack     float64
	Replicas  int64
}

// Replica is the inside of a redislimit.Replica, which documents its methods.
type Replica struct {
	link   *link.Link
	remote booking.Store // Redis
	cfg    Config
	name   string // sets its receipts apart
	start  time.Time
	own    *memstore.Store // counts what this Replica admitted

	wake  chan struct{} // the first account has opened
	hurry chan struct{} // the next exchange should come early
	stop  chan struct{}
	done  chan struct{}

	mu         sync.Mutex
	accounts   map[script.CountID]*account
	all        container.Ring[*account] // in the order of the sweep
	queue      container.Ring[*account] // for the next exchange
	serial     uint64
	nextReply  time.Duration // when an exchange is next expected to end
	soonest    time.Duration // when it would end if hurried
	failures   int           // exchanges in a row in which nothing got through
	exchanging bool
	exchanged  chan struct{} // closed when the exchange under way ends, or else the next
	closed     bool
	stats      sluice.Stats
}

// New returns a Replica, which closes l when it is closed itself.
func New(l *link.Link, remote booking.Store, cfg Config) *Replica {
	r := &Replica{
		link:      l,
		cfg:       cfg,
		remote:    remote,
		name:      rand.Text()[:16],
		start:     time.Now(),
		own:       memstore.New(maxAccounts),
		wake:      make(chan struct{}, 1),
		hurry:     make(chan struct{}, 1),
		stop:      make(chan struct{}),
		done:      make(chan struct{}),
		exchanged: make(chan struct{}),
		accounts:  make(map[script.CountID]*account),
	}
	go r.run()
	return r
}

func (r *Replica) now() time.Duration { return time.Since(r.start) }

// Stats returns the counters.
func (r *Replica) Stats() sluice.Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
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

// Room returns how many more counts r can hold, and how many in all.
func (r *Replica) Room() (free, total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maxAccounts - len(r.accounts), maxAccounts
}
