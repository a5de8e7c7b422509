package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// exchange gives every request its reply or its error. It returns an error only
// if no server answered. A call is sent again only after an error from Redis that
// means that nothing has run.
func (l *Link) exchange(ctx context.Context, client redis.UniversalClient, requests []*Request) error {
	l.learnSlots(ctx)
	apart, calls := l.Apart(), []*call(nil)
	if apart {
		// Keys that merely share a slot are kept apart too, or they would fail while it moves.
		for _, group := range GroupBy(requests, func(r *Request) string { return strings.Join(r.Keys, " ") }) {
			calls = append(calls, newCall(group[0].Keys[0], group))
		}
	} else {
		calls = append(calls, newCall(l.route, requests))
	}
	process(ctx, client, calls, "evalsha", l.hash)
	// After a restart, failover or flush the script is unknown.
	process(ctx, client, turnedAway(calls, "NOSCRIPT"), "eval", l.source)
	if l.cluster != nil { // only it can follow a slot that moves
		process(ctx, l.cluster, turnedAway(calls, "MOVED", "ASK"), "eval", l.source)
	}

	var again []*Request
	answered := false
	for _, c := range calls {
		err := causeOf(ctx, c.Err())
		answered = answered || heard(err)
		switch {
		case err == nil:
			c.deliver()
		case !c.refused("CROSSSLOT", "TRYAGAIN"):
			c.fail(explain(err))
		case !apart: // a hosted service, which looks like one server and is a Cluster
			l.apart.Store(true)
			again = append(again, c.requests...)
		default:
			c.fail(fmt.Errorf("%w: %w", ErrApart, err))
		}
	}
	switch {
	case len(again) > 0:
		return l.exchange(ctx, client, again)
	case answered:
		return nil
	}
	return requests[0].err
}

// firstKey returns the first key of a script for the server that holds key.
func (l *Link) firstKey(key string) string {
	if l.Apart() {
		return key
	}
	return l.route
}

// process makes the calls in one round trip, and leaves each its own outcome.
func process(ctx context.Context, client redis.UniversalClient, calls []*call, command, script string) {
	for _, c := range calls {
		c.prepare(ctx, command, script)
	}
	if len(calls) == 1 {
		calls[0].SetErr(client.Process(ctx, calls[0]))
	} else if len(calls) > 1 {
		pipe := client.Pipeline()
		for _, c := range calls {
			_ = pipe.Process(ctx, c) // it only queues
		}
		_, _ = pipe.Exec(ctx) // the first of the errors that the calls hold
	}
}

// refused reports whether Redis answered with one of the given errors.
func (c *call) refused(codes ...string) bool {
	return c.Err() != nil && slices.ContainsFunc(codes, func(code string) bool { return redis.HasErrorPrefix(c.Err(), code) })
}

func turnedAway(calls []*call, codes ...string) (refused []*call) {
	for _, c := range calls {
		if c.refused(codes...) {
			refused = append(refused, c)
		}
	}
	return refused
}

// heard reports whether an outcome came from a server. An error such as OOM comes
// at once, so it is no outage.
func heard(err error) bool {
	if err == nil {
		return true
	}
	_, fromRedis := errors.AsType[redis.Error](err)
	return fromRedis
}

// GroupBy divides items by their key, and keeps their order.
func GroupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := make(map[K]int)
	for _, item := range items {
		k := key(item)
		i, ok := index[k]
		if !ok {
			i, groups = len(groups), append(groups, nil)
			index[k] = i
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
