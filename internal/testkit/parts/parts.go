// Package parts puts every stateful type of Sluice behind one face, so that the leak test and the
// tests of the whole system can drive them all alike.
package parts

import (
	"context"
	"sync"

	"github.com/sluice/sluice"
)

// A Part is one value of any of the types. A function that the type lacks is nil.
type Part struct {
	Call, Try       func(ctx context.Context, id int) error // with and without blocking
	SetRate         func(sluice.Rate) error
	SetWorkers      func(int) error
	Stats           func()
	Drain, Shutdown func(context.Context) error
	Do              func(ctx context.Context, id int) error
	Remove          func(id int) []int // the items of its key
	Close           func() []int

	Unpaced  bool           // it has no rate
	Refills  bool           // it earns tokens also while its rate is 0
	OwnsNone bool           // Close does not end its waiters: only their contexts do
	Consumer sync.WaitGroup // the test's own goroutine, if the type needs one
}

// Setup is what a Part is made from. Each item that it accepts must come back
// once: to Took, Handle, Drop or OnError, or from Remove or Close.
type Setup struct {
	Rate                  sluice.Rate
	Burst, Workers, Queue int
	Took                  func(id int) // a token, or an item from a channel
	Handle                func(ctx context.Context, id int) error
	Drop                  func(id int)
	OnError               func(*sluice.ItemError) error
}

// Must returns v, or panics with err.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
