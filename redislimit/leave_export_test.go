package redislimit

import (
	"context"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// TakeAndLeave is a Take whose caller has left. If it was charged, it returns the refund,
// for the test to make at a time of its choosing.
func (s *Store) TakeAndLeave(c sluice.Claim) (refund func()) {
	ctx := context.Background()
	ds, _ := script.Demands(ctx, nil, []sluice.Claim{c})
	r := s.request(ds, true, nil)
	if s.link.Call(ctx, r) != nil || !script.Fits(r) {
		return nil
	}
	return func() { s.link.Post(ctx, r.Undo(r)...) }
}
