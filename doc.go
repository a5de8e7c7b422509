// Package sluice holds the vocabulary of a toolkit that paces concurrent work:
// rates, limits, errors and statistics. The work is done by its subpackages.
//
//   - [github.com/sluice/sluice/pool] runs workers under a limit, overall or per key.
//   - [github.com/sluice/sluice/tokenchan] is a token bucket that is a channel.
//   - [github.com/sluice/sluice/leakyqueue] smooths bursts into an even flow.
//   - [github.com/sluice/sluice/priority] shares one rate among tiers.
//   - [github.com/sluice/sluice/quota] keeps to somebody else's limits, with costs.
//   - [github.com/sluice/sluice/meter] computes limits from the clock, for one key or millions.
//   - [github.com/sluice/sluice/httplimit] limits HTTP servers and paces HTTP clients.
//   - [github.com/sluice/sluice/redislimit] shares a limit among machines.
//   - [github.com/sluice/sluice/filelimit] keeps a limit between runs, in a file.
//   - [github.com/sluice/sluice/promstats] exports [Stats] to Prometheus.
//
// # Blocking and order
//
// A call that takes a context may block until that context ends, and fails if
// it has ended already. Blocked callers are served in the order they arrived.
// A call that fails uses no quota.
//
// # Ending
//
// Drain takes nothing new, finishes what was accepted and stops. Shutdown finishes
// only what is running. Close stops at once, wakes blocked callers with [ErrClosed]
// and returns the items still to do. Each may be called repeatedly and concurrently,
// though not from a handler, and no goroutine outlives them.
//
// # Testing
//
// There is no clock to inject: everything works inside [testing/synctest].
package sluice
