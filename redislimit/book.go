package redislimit

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/redislimit/internal/script"
)

type hook = booking.Hook

// A booker is a Store as a booking.Store.
type booker Store

func (b *booker) Book(ctx context.Context, req *booking.Request, reply *booking.Reply) error {
	r, err := script.Book(b.prefix, req)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if err = b.link.Call(ctx, r); err == nil {
		script.Booked(reply, req, r)
	}
	if len(req.Calls) > 0 {
		(*Store)(b).count(ctx, err == nil && len(reply.Grants) > 0, err)
	}
	return err
}
