package parts

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/pool"
)

// orderedPart is bound by its overall rate. Its Close panics if an item has started while another
// of its key was running, or was to be tried again.
func orderedPart(ctx context.Context, s Setup) *Part {
	type fromDo struct{}
	var (
		mu      sync.Mutex
		holders = make(map[string]int) // of each key
		broken  error
	)
	k := Must(pool.NewKeyed(ctx, s.pool(true), pool.PerKey{Ordered: true}, func(ctx context.Context, id int) (err error) {
		key := keyOf(id)
		mu.Lock()
		if holder, held := holders[key]; held && holder != id {
			broken = fmt.Errorf("item %d overtook item %d of the same Ordered key", id, holder)
		}
		holders[key] = id
		mu.Unlock()
		defer func() {
			// A caller of Do may leave before its next try, and take its item along.
			if _, again := errors.AsType[*retry.Error](err); !again || ctx.Value(fromDo{}) != nil {
				mu.Lock()
				delete(holders, key)
				mu.Unlock()
			}
		}()
		return s.Handle(ctx, id)
	}))
	p := namedPart(k, keyOf, func() { k.Stats() })
	do, closePool := p.Do, p.Close
	p.Do = func(ctx context.Context, id int) error { return do(context.WithValue(ctx, fromDo{}, true), id) }
	p.Close = func() []int {
		left := closePool() // which joins the handlers
		return Must(left, broken)
	}
	return p
}
