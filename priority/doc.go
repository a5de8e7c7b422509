// Package priority shares one rate among tiers, so that urgent work gets the
// looser limit and goes first, and bulk work still gets its share.
//
// The simplest setting is a Max for each tier and nothing else. Each tier then
// gets its own limit:
//
//	priority.Limits{Tiers: []priority.Tier{
//		{Name: "urgent", Max: sluice.PerSecond(100)},
//		{Name: "bulk", Max: sluice.PerSecond(20)},
//	}}
//
// A [Dispatcher] queues items and runs them on workers. A [Gate] does the same
// sharing for callers who bring their own goroutines.
//
// # Sharing a total
//
// The model is Linux's HTB, one level deep. Who goes next is decided when a token
// is ready, never at submission: first the highest tier still within its Min, then
// the highest tier under its Max. Within a tier the order is FIFO, or with
// [Config].Key, tenants in turn. Unused share is lent at once, and an
// idle tier saves up at most two tokens of its Min.
//
// With a Total of 100/s, and a Min and Max of 50/100, 20/60 and 5/20, three busy
// tiers get 75, 20 and 5. With the first idle the others get 60 and 20.
//
// # Bounds
//
// All tiers together start at most Burst + Total×T in a span T. One tier starts at
// most Burst + 1 + Max×T: it keeps one more token while it waits its turn, or it
// could not reach its Max beside the others.
//
// So a tier cannot make up for a long delay, and rank gives way to the nearer
// deadline in two cases: among tiers that are each within their Min, if a tier with
// a Min has a Max below Total; and among tiers that are each waiting on their own
// Max, if Total covers every Max.
//
// # Nothing starves
//
// Unless Strict is set, the tiers without a Min split a tenth of what the stated
// Mins leave of Total. When workers are short rather than tokens, a Min holds as
// its share of the starts that are made. With several tiers and several workers,
// the lower tiers together leave one worker for the first.
//
// Under a Dispatcher's Limiter a Min is also earned by the clock, and a tier that is short of
// it may use a Quota's Headroom. A Min that would take the whole Quota counts as half of it.
package priority
