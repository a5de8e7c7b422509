// Package pool runs work on a bounded number of goroutines, at a bounded rate.
//
// [Pool] takes items as they come, and from [NewBatched] hands them over in batches. [Keyed]
// adds limits for each key, such as a host. [Map] and [Each] run over a sequence and clean up after themselves.
//
// # Order and pace
//
// Items start in the order accepted. An item takes its token only when a worker
// is free for it, and starts at once, so a stall never bunches starts together.
//
// # Trying again
//
// A handler that was refused returns [sluice.RetryAfter]. That pauses the pool (in a
// Keyed, that key), and its item is tried again first. If it names no time, the pause
// starts at one interval of the rate and doubles while the refusals go on, and fresh items go
// first to find their end. A handler whose one item failed
// returns [sluice.Backoff]: the item waits aside, holding no worker, and the rest go on.
// Past Attempts, or on a RetryAfter over MaxPause, the item has failed.
//
// # Errors
//
// Set [Config].OnError to hear of each failed item and go on. Without it, as in
// errgroup, the first failure stops the pool: it cancels the handlers' context, whose
// [context.Cause] it is, Drain returns it, and later submissions fail with it and with
// [sluice.ErrClosed]. A panic or runtime.Goexit is a failure with a [*sluice.PanicError]. A
// failing Limiter, and the end of the context given to the constructor, always stop the
// pool. The error of an item that came from Do goes to its caller alone.
//
// # Ending
//
// Drain finishes every item, Shutdown only those that are running, and Close cancels
// those. For Ctrl-C to let running calls finish, make the pool with
// [context.WithoutCancel], and call Shutdown when the signal comes.
//
// # Nothing is lost
//
// For each item accepted by Submit, its handler returns nil, OnError accepts its failure,
// or Remove or Close returns it. Queues are in memory, so a program that must resume
// later saves what Close returns, or after Map or Each, what [Unfinished] does.
//
// # Fan-out
//
// Until it returns, a handler may submit more items with the context it was given, or
// one derived from it. Submit then never blocks, even past Queue, so fan-out cannot
// deadlock; TrySubmit still respects Queue. Both are accepted during Drain and Shutdown.
//
// A handler's context is good only until the handler returns. A result of Map must
// not depend on it, as an unread HTTP body does.
package pool
