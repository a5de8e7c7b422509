// Package quota keeps to limits that somebody else enforces, such as an API's "10 a
// second, 300 a minute, 90,000 tokens a minute", with no refusals and little unused.
//
// State the limits with [Parse], and make each call through [Quota.Do]. If a call's
// cost is known only afterwards, give Do an estimate and [Settle] the truth. If it is
// refused all the same, return [sluice.RetryAfter], and everybody pauses. To share
// the limits among processes, give each the same Store and Key.
//
// The upstream counts calls as they arrive, and a network bunches them: at exactly
// the limit, 20 ms of jitter gets a quarter of the calls refused. So a Quota leaves a
// margin, which by default costs about 5% of the rate. See [Config].
//
// A Quota can also be the Limiter of a pool or a priority.Dispatcher. It then charges
// each item that is a [Coster], and hears of Settle and RetryAfter from the handler.
package quota
