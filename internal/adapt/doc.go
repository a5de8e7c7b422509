// Package adapt learns an upstream's limit from its answers.
//
// A Controller keeps two bounds: a rate, and a window of calls in flight. Its rules:
//
//  1. Start at the square root of the ceiling, and double each round trip until the
//     first cut. Only an accepted call that waited for a bound loosens it.
//  2. On refusals, cut the rate to just under what was accepted since the last cut.
//     Calls that were sent before a cut cause no other.
//  3. After a cut, pause for a moment, and hold: for longer if the overrun cost a long
//     Retry-After. Then grow ever faster, starting faster after a deeper cut.
//  4. Forgive refusals that never let up, as noise. A limit goes quiet after a cut.
//  5. If only the calls with the most others in flight are refused, cut the window instead.
//  6. If everything is refused, probe at growing gaps. Then resume at the last minute's rate.
//  7. If answers turn slow, let the calls in flight drain, and time a few afresh. If those are
//     quick, there was a queue: fit the window to what the upstream serves at once.
//  8. An item that is refused while others are accepted is itself at fault.
//
// Rules 1 and 3 are in bound.go, 2, 5 and 6 in refusals.go, 4 in noise.go, 7 in latency.go
// and 8 in items.go. Spans of time are float64 seconds, unless they are a time.Duration.
package adapt
