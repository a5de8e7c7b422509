// The race detector has a sync.Pool drop some of what it is given, so allocations cannot be counted under it.
//go:build !race

package meter_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
)

func TestStoreAllocatesOnlyItsResult(t *testing.T) {
	s, ctx := newStore(t, 0), context.Background()
	for _, a := range storetest.Algorithms() {
		c := sluice.Claim{Key: "k", Limit: storetest.Limit(a, 100, time.Hour)}
		assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = s.Take(ctx, c) }), a)
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { _, _ = s.TakeAll(ctx, []sluice.Claim{c, c, c}) }), 1.0, a)
	}
}
