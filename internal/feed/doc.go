// Package feed sends on a channel at a rate. It is the inside of tokenchan and leakyqueue.
//
// # The problem
//
// The textbook token bucket is a ticker that drops a token into a channel with room for Burst.
// It has three faults:
//
//   - Go's timers fire about once a millisecond at best, so one token a tick delivers a fraction
//     of any rate above 1,000/s.
//   - The ticker wakes for ever, though the bucket is full and nobody wants a token.
//   - The ticker does not know when the bucket stopped being full. A caller who empties it just
//     before a tick gets one more at the tick: Burst+1 in an instant.
//
// # The cure
//
// A [Sender] has one goroutine, the feeder. When it wakes, it sends all the tokens that the elapsed
// time has earned, which cures the first fault. Its channel has room for only Burst-1, and it holds
// out the last token in a blocking send. So a full bucket parks the feeder with no timer, and the
// receive that ends the send tells it when to start earning again. That cures the other two.
//
// At 1/s with a Burst of 3:
//
//	second           0         1         2    2.9       3.9       4.9       5.9
//	                 |---------|---------|-----|---------|---------|---------|
//	caller                                     takes 3
//	in the channel   2                         0         1         2         2
//	feeder           blocked in a send         sleeps    sends,    sends,    blocked in
//	                 of the third              for 1 s   sleeps    sleeps    a send again
//
// A ticker would have sent a fourth token at second 3, a tenth of a second after the other three.
//
// # Who may touch what
//
// The feeder owns the Sender's state, and uses no lock. Another goroutine reaches that state through
// [Sender.Do], which runs a function while the feeder stands still between two sends. A mutex would
// not do, because a blocked send can be completed by a receiver at any moment.
//
// A leakyqueue is a Sender of items, with a Burst of 1. A tokenchan is [Tokens], which adds ways to
// take a token without waking the feeder.
package feed
