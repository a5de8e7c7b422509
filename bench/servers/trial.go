package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// A trial is one client against one server. It carries the client's requests, and counts how they end.
type trial struct {
	*row
	name   string // also its key at the server
	server server
	client client

	base  http.Transport
	began time.Time

	mu                sync.Mutex
	accepted, refused []int // in each second
	failed            int
}

func (t *trial) run(ctx context.Context) {
	t.base.MaxIdleConnsPerHost = callers
	defer t.base.CloseIdleConnections()
	t.accepted, t.refused = make([]int, t.seconds), make([]int, t.seconds)
	time.Sleep(rand.N(time.Second)) // or the calls of all the trials would fall together

	// With a deadline, callers would spin on errors during the last pause.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	t.began = time.Now()
	time.AfterFunc(time.Duration(t.seconds)*time.Second, stop)
	t.client.run(ctx, t)
}

func (t *trial) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set(keyHeader, t.name)
	resp, err := t.base.RoundTrip(req)

	t.mu.Lock()
	defer t.mu.Unlock()
	second := int(time.Since(t.began) / time.Second)
	switch {
	case second >= t.seconds:
	case err == nil && resp.StatusCode == http.StatusOK:
		t.accepted[second]++
	case err == nil && isRefusal(resp):
		t.refused[second]++
	default:
		t.failed++
	}
	return resp, err
}

// A score is the percentage of the limit that was used, and of the calls that were refused.
type score struct{ used, refused float64 }

// score counts the burst as part of the limit only for a client that was told of it.
func (t *trial) score() score {
	var accepted, refused float64
	for second := t.settling; second < t.seconds; second++ {
		accepted += float64(t.accepted[second])
		refused += float64(t.refused[second])
	}
	most := t.limit.perSecond()*(t.seconds-t.settling) + t.toldBurst
	return score{100 * accepted / float64(most), 100 * refused / max(accepted+refused, 1)}
}

func (s score) String() string {
	switch {
	case s.refused == 0:
		return fmt.Sprintf("%.1f / 0", s.used)
	case s.refused < 0.1:
		return fmt.Sprintf("%.1f / <0.1", s.used)
	}
	return fmt.Sprintf("%.1f / %.1f", s.used, s.refused)
}
