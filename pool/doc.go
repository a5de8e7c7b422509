// Package pool runs work on a bounded number of goroutines, at a bounded rate.
//
// [Pool] takes items as they come. [Keyed] adds a rate for each key, such as a
// host. [Map] and [Each] run over a sequence and clean up after themselves.
//
// # Order and pace
//
// Items start in the order accepted. An item takes its token only when a worker
// is free for it, and starts at once, so a stall never bunches starts together.
//
// # Errors
//
// As in errgroup, the first error stops the pool: it cancels the handlers'
// context, Drain returns it, and later submissions fail with it and with
// [sluice.ErrClosed]. A handler that wants the pool to go on returns nil. A panic
// or runtime.Goexit stops the pool with a [*PanicError]; so does, with its own
// error, a failing Limiter or the end of the context given to the constructor.
//
// A handler that returns [sluice.RetryAfter] pauses the pool (in a Keyed, that
// key), and its item is tried again first. Past Attempts or MaxPause, that too
// stops the pool. To skip the item instead, check [sluice.Attempt] and return nil.
//
// # Nothing is lost
//
// Either an accepted item's handler returns nil, or Close returns the item:
// unstarted, interrupted and failed alike. Queues are in memory, so a program that
// must resume later saves what Close returns.
//
// # Fan-out
//
// A handler may submit more items with the context it was given, or one derived
// from it. Submit then never blocks, even past Queue, so fan-out cannot deadlock;
// TrySubmit still respects Queue. Both are accepted during Drain.
//
// A handler's context is good only until the handler returns. A result of Map must
// not depend on it, as an unread HTTP body does.
package pool
