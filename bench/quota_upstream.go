package main

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sluice/sluice"
)

// A strictAPI enforces limits on what arrives, exactly, with code that owes nothing
// to Sluice's. A limit that is no token bucket allows N in any span of Per.
type strictAPI struct {
	from, until time.Time // the span in which it counts for share and refused

	mu                sync.Mutex
	random            *rand.Rand
	books             []strictBook
	used              int
	calls, turnedAway int
}

type strictBook struct {
	sluice.Limit
	inUse   float64
	at      time.Time // of a bucket's last leak
	charges []strictCharge
}

type strictCharge struct {
	at   time.Time
	cost int
}

// newStrictAPI returns an API that keeps score for span, once warmUp has passed.
func newStrictAPI(limits []sluice.Limit, warmUp, span time.Duration) *strictAPI {
	now := time.Now()
	a := &strictAPI{from: now.Add(warmUp), until: now.Add(warmUp + span), random: rand.New(rand.NewPCG(1, 2))}
	for _, l := range limits {
		a.books = append(a.books, strictBook{Limit: l, at: now})
	}
	return a
}

// sleep waits for a random time from least to most.
func (a *strictAPI) sleep(least, most time.Duration) {
	a.mu.Lock()
	d := least + time.Duration(a.random.Int64N(int64(most-least)))
	a.mu.Unlock()
	time.Sleep(d)
}

// call crosses the network, in 15 to 60 ms, and is then charged or refused.
func (a *strictAPI) call(cost int) {
	a.sleep(15*time.Millisecond, 60*time.Millisecond)
	a.mu.Lock()
	defer a.mu.Unlock()
	now, fits := time.Now(), true
	for i := range a.books {
		fits = a.books[i].room(now) >= float64(cost)-1e-6 && fits
	}
	for i := range a.books {
		if b := &a.books[i]; fits {
			b.inUse += float64(cost)
			if b.Algorithm != sluice.TokenBucket {
				b.charges = append(b.charges, strictCharge{now, cost})
			}
		}
	}
	if now.Before(a.until) {
		a.calls++
		if !fits {
			a.turnedAway++
		} else if !now.Before(a.from) {
			a.used += cost
		}
	}
}

func (b *strictBook) room(now time.Time) float64 {
	if b.Algorithm == sluice.TokenBucket {
		b.inUse, b.at = max(b.inUse-perSecond(b.Rate)*now.Sub(b.at).Seconds(), 0), now
	}
	for len(b.charges) > 0 && now.Sub(b.charges[0].at) >= b.Rate.Per {
		b.inUse -= float64(b.charges[0].cost)
		b.charges = b.charges[1:]
	}
	return float64(b.Quota()) - b.inUse
}

// score returns the percentage of the tightest limit that was used after the
// warm-up, and the percentage of all calls that were refused.
func (a *strictAPI) score() []float64 {
	tightest := math.Inf(1)
	for _, b := range a.books {
		tightest = min(tightest, perSecond(b.Rate))
	}
	return []float64{100 * float64(a.used) / (tightest * a.until.Sub(a.from).Seconds()), 100 * float64(a.turnedAway) / float64(a.calls)}
}

func perSecond(r sluice.Rate) float64 { return float64(r.N) / r.Per.Seconds() }
