// Package upstream simulates servers that limit their clients, for tests and
// benchmarks. A seed fixes every random choice.
//
// Use a [Server] from goroutines inside a testing/synctest bubble, through its Call
// method or as an http.RoundTripper. Or hand it to [Play], which drives
// adapt.Controllers against it many times faster.
package upstream

import (
	"net/http"
	"time"
)

// Length is how long a run is scored.
const Length = 10 * time.Minute

// The moments at which some kinds change, in seconds.
const (
	firstChange  = 200
	outageEnd    = 230
	secondChange = 400
)

// Stagger is the time between the starts of clients that share a limit.
const Stagger = 10 * time.Second

// Kind is one way for a server to limit its clients.
type Kind struct {
	Name    string
	Clients int     // that share the limit
	Noise   float64 // share of calls refused at random
	// Bounded marks a server that no client can use fully: with a Burst of 1, jitter
	// alone gets calls refused, and random refusals with a Retry-After stop everything.
	Bounded bool

	limiter    func(*Server) limiter
	slots      bool    // the limit comes from how many calls it serves at once
	retryAfter bool    // refusals name a wait, in whole seconds
	spread     float64 // sigma of the log-normal service time
	moves      bool    // the limit halves at firstChange, and is twice the first from secondChange
	slows      bool    // service takes five times as long from firstChange
	outage     bool    // everything is refused from firstChange to outageEnd

	// Over HTTP only.
	refusal int                         // the status of a refusal, if not 429
	counts  func(http.Header, decision) // writes what is left, on every response
}

// Kinds returns the 21 kinds of server whose hidden limit Adaptive has to find.
func Kinds() []Kind {
	var kinds []Kind
	for _, k := range []Kind{
		{Name: "bucket of 1", limiter: bucketOf(0), Bounded: true},
		{Name: "bucket", limiter: bucketOf(1)},
		{Name: "fixed second", limiter: fixedWindowOf(1)},
		{Name: "fixed minute", limiter: fixedWindowOf(60)},
		{Name: "sliding minute", limiter: slidingLogOf(60, false)},
	} {
		kinds = append(kinds, k)
		k.Name, k.retryAfter = k.Name+", Retry-After", true
		kinds = append(kinds, k)
	}
	kinds = append(kinds,
		Kind{Name: "refusals count", limiter: slidingLogOf(10, true)},
		Kind{Name: "moving limit", moves: true},
		Kind{Name: "four clients", Clients: 4},
		Kind{Name: "only gets slow", limiter: slotsOf(true), slots: true},
		Kind{Name: "calls in flight", limiter: slotsOf(false), slots: true},
		Kind{Name: "1% noise", Noise: 0.01},
		Kind{Name: "1% noise, Retry-After", Noise: 0.01, retryAfter: true, Bounded: true},
		Kind{Name: "5% noise", Noise: 0.05},
		Kind{Name: "heavy tail", spread: 1.2},
		Kind{Name: "turns slower", slows: true},
		Kind{Name: "outage", outage: true},
	)
	for i := range kinds {
		kinds[i] = kinds[i].withDefaults()
	}
	return kinds
}

func (k Kind) withDefaults() Kind {
	k.Clients = max(k.Clients, 1)
	if k.limiter == nil {
		k.limiter = bucketOf(1)
	}
	if k.spread == 0 {
		k.spread = 0.3
	}
	return k
}

// Named returns the Kind of that name, and panics if there is none.
func Named(name string) Kind {
	for _, k := range Kinds() {
		if k.Name == name {
			return k
		}
	}
	panic("upstream: no kind named " + name)
}
