package upstream

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Server is one simulated upstream, and the score of its clients.
type Server struct {
	Kind
	Limit   float64       // calls a second, at first
	Latency time.Duration // mean, unloaded

	mu        sync.Mutex
	origin    time.Time
	random    *rand.Rand
	oneWay    time.Duration
	slotCount int
	decide    limiter

	accepted, refused float64
	took              time.Duration // summed over accepted calls
	shares            []float64     // each client's accepted calls in the second half
}

// Reply is the answer to a call. A call that timed out counts as refused.
type Reply struct {
	Refused    bool
	RetryAfter time.Duration

	decision decision
}

// New starts a server. One with slots has at least two, so its Limit may differ from limit.
func New(kind Kind, limit float64, latency time.Duration, seed uint64) *Server {
	s := &Server{
		Kind: kind, Limit: limit, Latency: latency, origin: time.Now(),
		random: rand.New(rand.NewPCG(seed, 0)), oneWay: latency / 4, shares: make([]float64, kind.Clients),
	}
	if kind.slots {
		s.oneWay = latency / 40
		s.slotCount = max(2, int(limit*latency.Seconds()))
		s.Limit = float64(s.slotCount) / s.service()
	}
	s.decide = kind.limiter(s)
	return s
}

// Call makes one call for the given client, and sleeps until it is answered.
func (s *Server) Call(client int) Reply {
	sent := time.Now()
	s.mu.Lock()
	wait := s.travel()
	s.mu.Unlock()
	time.Sleep(wait)

	s.mu.Lock()
	reply, wait := s.arrive(client, sent.Sub(s.origin), time.Since(s.origin))
	s.mu.Unlock()
	time.Sleep(wait)
	return reply
}

// LimitAt returns the calls a second that the server allows at that time.
func (s *Server) LimitAt(t time.Duration) float64 { return s.limitAt(t.Seconds()) }

func (s *Server) limitAt(t float64) float64 {
	switch {
	case s.moves && t >= secondChange:
		return s.Limit * 2
	case s.moves && t >= firstChange:
		return s.Limit / 2
	}
	return s.Limit
}

func (s *Server) service() float64 { return (s.Latency - 2*s.oneWay).Seconds() }

// travel returns how long a call takes to reach the server, with up to 1 ms of jitter.
func (s *Server) travel() time.Duration {
	return s.oneWay + time.Duration(s.random.Int64N(int64(time.Millisecond)))
}

// arrive decides and scores a call, and returns how much later its client has the reply.
func (s *Server) arrive(client int, sent, now time.Duration) (Reply, time.Duration) {
	reply, after := s.answer(now.Seconds())
	switch end := now + after; {
	case end >= Length:
	case reply.Refused:
		s.refused++
	default:
		s.accepted++
		s.took += end - sent
		if end >= Length/2 {
			s.shares[client]++
		}
	}
	return reply, after
}

func (s *Server) answer(t float64) (Reply, time.Duration) {
	work := s.service() * math.Exp(s.spread*(s.random.NormFloat64()-s.spread/2))
	if s.slows && t >= firstChange {
		work *= 5
	}
	var d decision
	if down := s.outage && t >= firstChange && t < outageEnd; !down && s.random.Float64() >= s.Noise {
		d = s.decide(t, work)
	}
	reply := Reply{Refused: !d.admitted, decision: d}
	took := seconds(d.wait + work)
	switch timeout := 10 * s.Latency; {
	case !d.admitted:
		if s.retryAfter {
			reply.RetryAfter = seconds(max(1, math.Ceil(d.wait)))
		}
		return reply, s.oneWay
	case d.wait > 0 && took > timeout: // the server still does the work
		return Reply{Refused: true}, timeout
	}
	return reply, took + s.oneWay
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }

// Score is how well the clients did over Length.
type Score struct {
	Used     float64 // percent of the limit. Windows of a minute can give up to 110
	Refused  float64 // percent of calls, beyond the server's own noise
	Fairness float64 // Jain's index over the second half
	Slowdown float64 // mean latency of accepted calls, over the unloaded one
}

// Score returns the score so far.
func (s *Server) Score() Score {
	s.mu.Lock()
	defer s.mu.Unlock()
	var offered, sum, squares float64
	for t := time.Duration(0); t < Length; t += time.Second {
		offered += s.LimitAt(t)
	}
	for _, n := range s.shares {
		sum, squares = sum+n, squares+n*n
	}
	return Score{
		Used:     100 * s.accepted / offered,
		Refused:  100 * max(0, s.refused/(s.accepted+s.refused)-s.Noise),
		Fairness: sum * sum / (float64(s.Clients) * squares),
		Slowdown: s.took.Seconds() / s.accepted / s.Latency.Seconds(),
	}
}

// Saturate has 32 callers repeat call for d, and returns the percentage of the server's limit
// that they used and how many of their calls it refused. Their context ends after d.
func (s *Server) Saturate(d time.Duration, call func(context.Context)) (used float64, refused int) {
	// With a deadline, callers would spin on errors during the last pause.
	ctx, cancel := context.WithCancel(context.Background())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer cancel()
	for range 32 {
		callers.Go(func() {
			for ctx.Err() == nil {
				call(ctx)
			}
		})
	}
	time.Sleep(d)
	s.mu.Lock()
	defer s.mu.Unlock()
	return 100 * s.accepted / (s.Limit * d.Seconds()), int(s.refused)
}
