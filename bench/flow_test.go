package main

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestShareIgnoresTheBurstAndTheSizeOfBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// After a burst, 21 grants every 70 ms: 300/s.
		var lumpy flow = func(ctx context.Context, _ demand, granted func()) {
			time.Sleep(time.Millisecond)
			for batch := 500; ctx.Err() == nil; batch = 21 {
				for range batch {
					granted()
				}
				time.Sleep(70 * time.Millisecond)
			}
		}
		assert.InDelta(t, 30, lumpy.share(demand{rate: 1000})(100*time.Millisecond), 1e-6)
		assert.InDelta(t, 60, lumpy.share(demand{rate: 1000, cost: 2})(100*time.Millisecond), 1e-6)
	})
}

// On an exact clock no timer is late, so a flow that misses its rate is wired wrong.
func TestFlowsDeliverTheirRateOnAnExactClock(t *testing.T) {
	flows := map[string]flow{
		"queue": queueFlow, "pool": poolFlow, "keyed": keyedFlow, "map": mapFlow, "each": eachFlow,
		"dispatcher": dispatcherFlow, "gate": gateFlow, "standing queue": standingQueue(100, time.Hour),
	}
	for name, open := range map[string]bucketMaker{
		"tokenchan": tokenchanBucket, "channel": tokenchanChannel,
		"xtime": xtimeBucket, "juju": jujuBucket, "uber": uberBucket, "ticker": tickerBucket,
	} {
		flows[name+" callers"], flows[name+" workers"] = open.callers, open.workers
	}
	for name, f := range flows {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				assert.InDelta(t, 100, f.share(demand{rate: 200, burst: 1, waiters: 3})(2*time.Second), 1)
			})
		})
	}
}

func TestCrewsHandleEveryItemBeforeDrainReturns(t *testing.T) {
	for name, visit := range map[string]visitor{
		"Pool": crew(sluiceCrew).each, "pond": pondCrew().each, "conc": crew(concCrew).each, "ants": crew(antsCrew).each,
		"errgroup": crew(errgroupCrew).each, "channel": crew(channelCrew).each, "Each": sluiceEach, "rill": rillEach,
	} {
		var sum atomic.Int64
		visit(4, 101, func(i int) {
			time.Sleep(100 * time.Microsecond)
			sum.Add(int64(i))
		})
		assert.EqualValues(t, 5050, sum.Load(), name)
	}
}

func TestMappersAreHeldToOrder(t *testing.T) {
	for _, m := range []mapper{sluiceMap, concMap, rillMap} {
		assert.NotPanics(t, func() { m.checked(4, 1000, func(int) {}) })
	}
	var swapped mapper = func(_, _ int, f func(int) int, emit func(int)) {
		emit(f(1))
		emit(f(0))
	}
	assert.PanicsWithError(t, "1 of 2 results came in order", func() { swapped.checked(1, 2, func(int) {}) })
}

func TestCrawlCountsRefusalsAndLostPages(t *testing.T) {
	var rude crawler = func(pages int, fetch func(host, page int)) {
		together(pages, func(page int) { fetch(0, page) })
	}
	const pages = 41
	figures := rude.run(100 * time.Millisecond)
	refused, lost := figures[1], figures[2]
	assert.Positive(t, refused)
	assert.InDelta(t, (crawlHosts-1)*pages+refused, lost, 0)
}

func TestP99(t *testing.T) {
	var samples []float64
	for i := range 200 {
		samples = slices.Insert(samples, 0, float64(i+1))
	}
	assert.InDelta(t, 198, p99(samples), 0)
	assert.InDelta(t, 7, p99([]float64{7}), 0)
}
