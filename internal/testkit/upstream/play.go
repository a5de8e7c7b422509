package upstream

import (
	"container/heap"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
)

// Play runs a Controller for each of the server's clients, with endless work, until end.
// It has no goroutines or clock. watch, unless nil, hears of each answer.
func Play(s *Server, ceiling arith.Rate, end time.Duration, watch func(now time.Duration, c *adapt.Controller, r Reply)) {
	clients := make([]adapt.Controller, s.Clients)
	for i := range clients {
		clients[i] = adapt.New(ceiling, time.Duration(i)*Stagger)
	}
	var calls flights
	for now := time.Duration(0); now < end; {
		first, due := 0, arith.Never
		for i := range clients {
			if at := clients[i].Due(); at < due {
				first, due = i, at
			}
		}
		if len(calls) == 0 || due < calls[0].at {
			now = max(now, due)
			heap.Push(&calls, &flight{at: now + s.travel(), sent: now, client: first, call: clients[first].Start(now, 0)})
			continue
		}
		f := calls[0]
		now = f.at
		if !f.answered {
			reply, after := s.arrive(f.client, f.sent, now)
			f.at, f.reply, f.answered = now+after, reply, true
			heap.Fix(&calls, 0)
			continue
		}
		heap.Pop(&calls)
		c := &clients[f.client]
		if f.reply.Refused {
			c.Refused(now, f.call, f.reply.RetryAfter, nil)
		} else {
			c.Accepted(now, f.call)
		}
		if watch != nil {
			watch(now, c, f.reply)
		}
	}
}

// flight is a call on its way to the server or, once answered, back.
type flight struct {
	at, sent time.Duration // at is when it gets there
	client   int
	call     adapt.Call
	reply    Reply
	answered bool
}

// flights is a heap, earliest first.
type flights []*flight

func (h flights) Len() int           { return len(h) }
func (h flights) Less(i, j int) bool { return h[i].at < h[j].at }
func (h flights) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *flights) Push(f any)        { *h = append(*h, f.(*flight)) }
func (h *flights) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
