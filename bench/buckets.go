package main

import (
	"context"
	"time"

	juju "github.com/juju/ratelimit"
	uber "go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

// A bucket is one shape for Sluice's token buckets and their peers.
type bucket struct {
	wait  func(context.Context) error // for the demand's cost
	allow func() bool                 // nil if it has no such call
	stop  func()
}

type bucketMaker func(demand) bucket

// callers is the flow of goroutines that each wait on one bucket in a loop.
func (open bucketMaker) callers(ctx context.Context, l demand, granted func()) {
	b := open(l)
	defer b.stop()
	together(l.waiters, func(int) { grantUntilDone(ctx, b.wait, granted) })
}

// workers is the flow of a paced pool as it is written by hand: goroutines
// that take an item from a channel, then wait on one bucket.
func (open bucketMaker) workers(ctx context.Context, l demand, granted func()) {
	b := open(l)
	defer b.stop()
	items := make(chan int, l.backlog())
	defer background(func() {}, func() {
		for ctx.Err() == nil {
			select {
			case items <- 0:
			case <-ctx.Done():
			}
		}
		close(items)
	})()
	together(l.waiters, func(int) {
		for range items {
			if ctx.Err() == nil && b.wait(ctx) == nil {
				granted()
			}
		}
	})
}

func newTokenchan(l demand) *tokenchan.Bucket {
	return must(tokenchan.New(tokenchan.Config{Rate: sluice.PerSecond(l.rate), Burst: l.burst}))
}

func tokenchanBucket(l demand) bucket { return tokenchanCalls(newTokenchan(l), l) }

func tokenchanAfterC(l demand) bucket {
	b := newTokenchan(l)
	b.C()
	return tokenchanCalls(b, l)
}

func tokenchanCalls(b *tokenchan.Bucket, l demand) bucket {
	wait := b.Wait
	if l.cost > 1 {
		wait = func(ctx context.Context) error { return b.WaitN(ctx, l.cost) }
	}
	return bucket{wait, b.Allow, b.Close}
}

func tokenchanChannel(l demand) bucket {
	b := newTokenchan(l)
	return bucket{wait: receiveFrom(b.C()), stop: b.Close}
}

func xtimeBucket(l demand) bucket {
	b := rate.NewLimiter(rate.Limit(l.rate), l.burst)
	return bucket{func(ctx context.Context) error { return b.WaitN(ctx, max(l.cost, 1)) }, b.Allow, func() {}}
}

func jujuBucket(l demand) bucket {
	// NewBucketWithRate may be 1% off. An interval is exact at the rates used here.
	b := juju.NewBucket(time.Second/time.Duration(l.rate), int64(l.burst))
	return bucket{
		wait: func(context.Context) error {
			b.Wait(int64(max(l.cost, 1)))
			return nil
		},
		allow: func() bool { return b.TakeAvailable(1) == 1 },
		stop:  func() {},
	}
}

func uberBucket(l demand) bucket {
	b := uber.New(l.rate, uber.WithSlack(l.burst-1))
	return bucket{
		wait: func(context.Context) error {
			b.Take()
			return nil
		},
		stop: func() {},
	}
}

// tickerBucket is the textbook one: a channel that gets a token on each tick.
func tickerBucket(l demand) bucket {
	tokens, quit := make(chan struct{}, l.burst), make(chan struct{})
	for range l.burst {
		tokens <- struct{}{}
	}
	stop := background(func() { close(quit) }, func() {
		ticks := time.Tick(time.Second / time.Duration(l.rate))
		for {
			select {
			case <-quit:
				return
			case <-ticks:
			}
			select {
			case tokens <- struct{}{}:
			default:
			}
		}
	})
	allow := func() bool {
		select {
		case <-tokens:
			return true
		default:
			return false
		}
	}
	return bucket{receiveFrom(tokens), allow, stop}
}

func receiveFrom(tokens <-chan struct{}) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-tokens:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// bucketPeers returns an entry for each peer library that can meet a demand.
func bucketPeers(l demand, measure func(bucketMaker) probe) []entry {
	entries := []entry{peer("x/time", measure(xtimeBucket))}
	// The waiters of these two cannot be interrupted, so a sample would last
	// until the whole line had been served.
	if l.waiters <= l.rate/10 {
		entries = append(entries, peer("juju", measure(jujuBucket)))
		if l.cost <= 1 {
			entries = append(entries, peer("uber", measure(uberBucket)))
		}
	}
	return entries
}
