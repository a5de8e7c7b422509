package booking

import "context"

// A Tab makes the claims of a TakeAll refundable. It travels in the context, so
// that it also reaches a Store through a user's wrapper that changes the keys.
//
//	var tab booking.Tab
//	decisions, err := store.TakeAll(tab.Open(ctx), claims)
//	...
//	err = tab.Refund(ctx, 0) // claims[0] turned out not to count
//
// A Tab serves one call of TakeAll, and is not safe for concurrent use.
type Tab struct {
	// The Store fills these in if it admits the claims.
	Store   Store
	Charges []Charge // one for each claim
}

// Charge is what one claim was charged.
type Charge struct {
	Key     string
	Limit   Limit
	Receipt Receipt
	N       int64
}

type tabKey struct{}

// Open returns the context to give to TakeAll.
func (t *Tab) Open(ctx context.Context) context.Context { return context.WithValue(ctx, tabKey{}, t) }

// TabOf returns the Tab in ctx, or nil.
func TabOf(ctx context.Context) *Tab {
	t, _ := ctx.Value(tabKey{}).(*Tab)
	return t
}

// Refund gives back the charge of the i-th claim, as a [Correction] does. It does
// nothing if that claim was not charged, or was refunded before.
func (t *Tab) Refund(ctx context.Context, i int) error {
	if i >= len(t.Charges) || t.Charges[i].N == 0 {
		return nil
	}
	c := t.Charges[i]
	t.Charges[i].N = 0
	refund := Correction{Limit: c.Limit, Receipt: c.Receipt, N: -c.N}
	return t.Store.Book(ctx, &Request{Key: c.Key, Corrections: []Correction{refund}}, new(Reply))
}
