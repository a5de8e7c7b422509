package parts

import (
	"context"
	"sync"
)

// A Ledger finds items that are lost, or that come back twice.
type Ledger struct {
	mu   sync.Mutex
	Open map[int]int // 1 for an item that was accepted and has not come back; below 0 if it came back too often
}

// Add adds n to the entry for id.
func (l *Ledger) Add(id, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Open == nil {
		l.Open = make(map[int]int)
	}
	l.Open[id] += n
	if l.Open[id] == 0 {
		delete(l.Open, id)
	}
}

// Offer makes a call for id, and records it if it was accepted.
func (l *Ledger) Offer(ctx context.Context, call func(context.Context, int) error, id int) error {
	err := call(ctx, id)
	if err == nil {
		l.Add(id, 1)
	}
	return err
}

// Settle records that id came back.
func (l *Ledger) Settle(id int) { l.Add(id, -1) }

// ClosePart closes p, and settles the items that it returns.
func (l *Ledger) ClosePart(p *Part) {
	for _, id := range p.Close() {
		l.Settle(id)
	}
}
