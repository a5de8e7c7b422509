package parts

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

func sharedQuotaPart(_ context.Context, s Setup) *Part {
	store := Must(meter.NewStore(meter.StoreConfig{}))
	return quotaPart(s, quotatest.NewFar(store, 0), store.Close)
}

func usersStorePart(_ context.Context, s Setup) *Part {
	store := Must(meter.NewStore(meter.StoreConfig{}))
	k := Must(sluice.ForKey(struct{ sluice.Store }{store}, "key", s.limit(s.Rate)))
	wait := func(ctx context.Context, _ int) error { return k.Wait(ctx) }
	p := s.limiter(wait, briefly(wait), store.Close)
	p.Stats, p.OwnsNone = func() {}, true
	return p
}

// briefly stands in for a call that does not block.
func briefly(call func(context.Context, int) error) func(context.Context, int) error {
	return func(ctx context.Context, id int) error {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Microsecond)
		defer cancel()
		return call(ctx, id)
	}
}

// quotaPart is bound by its calls. Its tokens are plenty, and are settled up and down.
func quotaPart(s Setup, store sluice.Store, closeStore func()) *Part {
	limits := func(r sluice.Rate) quota.Limits {
		return quota.Limits{quota.Calls: {s.limit(r)}, "tokens": {{Algorithm: sluice.SlidingWindow, Rate: sluice.PerSecond(1e9)}}}
	}
	q := Must(quota.New(quota.Config{Limits: limits(s.Rate), Store: store, Key: "key"}))
	do := func(ctx context.Context, id int) error {
		return q.Do(ctx, quotatest.Tokens(id%5), func(ctx context.Context) error { return quota.Settle(ctx, quotatest.Tokens(id%7)) })
	}
	p := s.limiter(do, briefly(do), func() { q.Close(); closeStore() })
	p.SetRate, p.Stats = func(r sluice.Rate) error { return q.SetLimits(limits(r)) }, func() { q.Stats() }
	p.Refills = true // as the upstream's bucket does
	return p
}
