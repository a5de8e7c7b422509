// Package meter computes limits from the clock, so that a limit costs no
// goroutine. A [Meter] is one limit. A [Store] holds one for each of millions of
// keys. Both count in any of four ways, chosen by one field of [sluice.Limit]:
//
//   - TokenBucket admits Burst + Rate×T in any span T, at any cost, such as bytes.
//   - FixedWindow admits N in each window, and so up to 2N across a boundary. Windows
//     are aligned to the Unix epoch, or with a Zone or by the month to the calendar.
//   - SlidingWindow never admits more than N in any span of Per. It holds a token
//     up to a fortieth of Per too long, so a greedy caller gets over 97% of the rate.
//   - SlidingLog admits exactly N in any span of Per, and keeps up to N entries.
//
// A count is kept in tokens used, so it survives a change of N or Burst. Elapsed
// time is monotonic: the wall clock is read once, to align the windows.
//
// To wait for a token in a select, use package tokenchan instead.
package meter
