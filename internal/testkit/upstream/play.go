package upstream

import (
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
)

// Play runs a Controller for each of the server's clients, with endless work, until end.
// It has no goroutines or clock. watch, unless nil, hears of each answer.
func Play(s *Server, ceiling arith.Rate, end time.Duration, watch func(now time.Duration, c *adapt.Controller, r Reply)) {
	clients := make([]adapt.Controller, s.Clients)
	for i := range clients {
		clients[i] = adapt.New(ceiling, time.Duration(i)*Stagger)
	}
	var calls container.Heap[time.Duration, *flight] // by when each gets there
	for now := time.Duration(0); now < end; {
		first, due := 0, arith.Never
		for i := range clients {
			if at := clients[i].Due(); at < due {
				first, due = i, at
			}
		}
		if calls.Len() == 0 || due < calls.MinKey() {
			now = max(now, due)
			f := &flight{sent: now, client: first, call: clients[first].Start(now, 0)}
			calls.Set(&f.index, now+s.travel(), 0, f)
			continue
		}
		now = calls.MinKey()
		f := calls.Pop()
		if !f.answered {
			reply, after := s.arrive(f.client, f.sent, now)
			f.reply, f.answered = reply, true
			calls.Set(&f.index, now+after, 0, f)
			continue
		}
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
	index    container.HeapIndex
	sent     time.Duration
	client   int
	call     adapt.Call
	reply    Reply
	answered bool
}
