package parts

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/workers"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

type sharesStartKey struct{}

// SharesStart reports that Handle was called with ctx for an item of a batch other than its
// first, and so took no token of its own.
func SharesStart(ctx context.Context) bool { return ctx.Value(sharesStartKey{}) != nil }

// batchedPart calls Handle for all the items of a batch at once. A panic fails just its item, since
// the others may have come back already.
func batchedPart(ctx context.Context, s Setup, cfg pool.Config) *Part {
	b := pool.Batch{Size: 3, Linger: time.Duration(s.Workers%2) * time.Millisecond}
	return partOf(Must(pool.NewBatched(ctx, cfg, b, func(ctx context.Context, ids []int) error {
		errs := make(pool.Errors, len(ids))
		var wg sync.WaitGroup
		for i, id := range ids {
			ctx := ctx
			if i > 0 {
				ctx = context.WithValue(ctx, sharesStartKey{}, true)
			}
			wg.Go(func() {
				workers.Catch(func() { errs[i] = s.Handle(ctx, id) }, func(panicked *sluice.PanicError) {
					if panicked != nil {
						errs[i] = panicked
					}
				})
			})
		}
		wg.Wait()
		return errs
	})), cfg)
}

func batchesOnAQuotaPart(ctx context.Context, s Setup) *Part {
	q := Must(quota.New(quota.Config{Limits: quota.Limits{quota.Calls: {s.limit(s.Rate)}}}))
	cfg := s.pool(false)
	cfg.Limiter = q
	p := batchedPart(ctx, s, cfg)
	closePool := p.Close
	p.Close = func() []int {
		left := closePool()
		q.Close()
		if running := q.Stats().Running; running != 0 {
			panic("a pool has stopped without ending every call of its Quota")
		}
		return left
	}
	return p
}
