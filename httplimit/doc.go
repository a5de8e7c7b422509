// Package httplimit limits the requests that an HTTP server takes, and paces
// those that a client sends.
//
// A [Middleware] checks each request against its [Rule]s, and then admits it,
// holds it for a while, or answers 429. Package rulefile reads rules from YAML
// and keeps them up to date.
//
// A [Transport] spaces out the requests to each host, and stays away from a host
// that asks it to. [ParseRetryAfter] reads such a request for clients that do
// their own pacing.
//
// Both count in memory unless they are given a Store. With one from package
// redislimit, many machines share their limits.
package httplimit
