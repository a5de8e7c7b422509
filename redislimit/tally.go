package redislimit

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

type hook = reserve.Hook

// A tally is a reserve.Store that counts the outcomes of another's requests for calls.
type tally struct {
	store                     reserve.Store
	admitted, refused, failed atomic.Uint64
}

func (t *tally) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	err := t.store.Reserve(ctx, req, reply)
	switch {
	case !req.AsksForCalls():
	case err == nil && len(reply.Starts) > 0:
		t.admitted.Add(1)
	case err == nil || errors.Is(err, sluice.ErrFull):
		t.refused.Add(1)
	case ctx.Err() == nil && !errors.Is(err, sluice.ErrClosed) && !errors.Is(err, sluice.ErrInvalid):
		t.failed.Add(1)
	}
	return err
}

func (t *tally) stats() sluice.Stats {
	return sluice.Stats{Admitted: t.admitted.Load(), Refused: t.refused.Load(), Failed: t.failed.Load()}
}
