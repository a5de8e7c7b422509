// Package redislimit shares limits among machines, through Redis or Valkey.
//
// Both of its types are a [sluice.Store], so they fit sluice.ForKey, and through
// it a pool, as well as a quota.Quota and package httplimit.
//
//   - A [Store] asks Redis about every claim. It is exact, and fails while Redis does.
//   - A [Replica] decides in memory and settles with Redis in the background. It
//     suits a Redis that is far away, outlives it, and may overshoot
//     within a stated bound.
//
// They take any go-redis client: for one server, a hosted service, Sentinel, a
// Cluster or a Ring. Its retries and timeouts need no tuning, since no charge is
// ever resent and [Config.Timeout] applies whatever they are.
//
// The layout of the keys and the server settings that matter are in docs/redis.md.
package redislimit
