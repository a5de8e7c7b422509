package limit

import (
	"context"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

// A Tab makes a TakeAll refundable through a user's Store that embeds one of ours. That Store may rename
// the keys on the way, so only ours knows what was charged, and only the context reaches it. Any other
// caller uses Decide and Refund. A Tab serves one TakeAll.
type Tab struct {
	store   reserve.Store
	claims  []sluice.Claim
	booking Booking
}

type tabKey struct{}

// Open returns the context to give to TakeAll.
func (t *Tab) Open(ctx context.Context) context.Context { return context.WithValue(ctx, tabKey{}, t) }

// TabOf returns the Tab in ctx, or nil.
func TabOf(ctx context.Context) *Tab {
	t, _ := ctx.Value(tabKey{}).(*Tab)
	return t
}

func (t *Tab) decide(ctx context.Context, s reserve.Store, cs []sluice.Claim, ds []sluice.Decision) (err error) {
	t.booking, err = Decide(ctx, s, Mode{Refundable: true}, cs, ds)
	t.store, t.claims = s, slices.Clone(cs)
	return err
}

// Refund gives back the i-th claim, which was admitted. It does nothing if the context did not reach our Store.
func (t *Tab) Refund(ctx context.Context, i int) error {
	if i >= len(t.claims) {
		return nil
	}
	return Refund(ctx, t.store, t.claims[i], t.booking.StartOf(i))
}
