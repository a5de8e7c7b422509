package redislimit

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/prelude.lua
	preludeLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/window.lua
	windowLua string
	//go:embed lua/log.lua
	logLua string
	//go:embed lua/main.lua
	mainLua string
)

// script is the one Lua script that serves every request.
type script struct{ source, hash string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// run is one call of the script.
type run struct {
	*redis.IntSliceCmd
	requests []*request
}

// NoRetry keeps go-redis from resending the call after a lost reply, which would
// charge it again.
func (*run) NoRetry() bool { return true }

// exchange gives every request its reply or its error. It returns an error only
// if no server answered.
func (k *link) exchange(ctx context.Context, client redis.UniversalClient, requests []*request) error {
	k.learnSlots(ctx)
	runs := k.divide(requests)
	process(ctx, client, runs, "evalsha", k.script.hash)
	// After a restart, failover or flush the script is unknown.
	process(ctx, client, turnedAway(runs, "NOSCRIPT"), "eval", k.script.source)
	if k.cluster != nil { // only it can follow a slot that moves
		process(ctx, k.cluster, turnedAway(runs, "MOVED", "ASK"), "eval", k.script.source)
	}

	answered := false
	for _, r := range runs {
		r.deliver()
		answered = heard(r.Err()) || answered
	}
	if answered {
		return nil
	}
	return requests[0].err
}

// turnedAway returns the calls that got one of the given errors, each of which
// must mean that nothing has run.
func turnedAway(runs []*run, codes ...string) (again []*run) {
	for _, r := range runs {
		if err := r.Err(); err != nil && slices.ContainsFunc(codes, func(code string) bool { return redis.HasErrorPrefix(err, code) }) {
			again = append(again, r)
		}
	}
	return again
}

// divide shares requests among calls of the script. Keys that merely share a slot
// are kept apart too: while the slot moves, a call on several keys would fail.
func (k *link) divide(requests []*request) (runs []*run) {
	if !k.sharded {
		return []*run{{requests: requests}}
	}
	for _, group := range groupBy(requests, func(r *request) string { return r.keys[0] }) {
		runs = append(runs, &run{requests: group})
	}
	return runs
}

// process makes the calls in one round trip, and leaves each its own outcome.
func process(ctx context.Context, client redis.UniversalClient, runs []*run, command, script string) {
	if len(runs) == 0 {
		return
	}
	for _, r := range runs {
		r.IntSliceCmd = redis.NewIntSliceCmd(ctx, encode(command, script, r.requests)...)
		r.SetFirstKeyPos(3)
	}
	if len(runs) == 1 {
		runs[0].SetErr(client.Process(ctx, runs[0]))
		return
	}
	pipe := client.Pipeline()
	for _, r := range runs {
		_ = pipe.Process(ctx, r) // it only queues
	}
	_, _ = pipe.Exec(ctx) // the first of the errors that the calls hold
}

func encode(command, script string, requests []*request) []any {
	args := append(make([]any, 0, len(requests)+4), command, script, nil)
	numbers := append(make([]byte, 0, 48*len(requests)), '[')
	for len(requests) > 0 {
		r, repeats := requests[0], 0
		for requests = requests[1:]; len(requests) > 0 && requests[0].repeats(r); requests = requests[1:] {
			repeats++
			requests[0].turn = int64(repeats)
		}
		for _, key := range r.keys {
			args = append(args, key)
		}
		for i, n := range r.args {
			if i == argArgument {
				n += int64(repeats)
			}
			numbers = append(strconv.AppendInt(numbers, n, 10), ',')
		}
	}
	numbers[len(numbers)-1] = ']'
	args[2] = len(args) - 3
	return append(args, numbers)
}

// deliver shares out the script's reply: the time, then each request's numbers,
// or in their place the complement of the index of a key that was unreadable.
func (r *run) deliver() {
	reply, err := r.Result()
	if err != nil {
		err = fmt.Errorf("redislimit: %w", err)
	}
	next := 1
	for i, q := range r.requests {
		switch {
		case err != nil:
			q.err = err
		case q.turn > 0:
			q.reply, q.now, q.err = r.requests[i-1].reply, r.requests[i-1].now, r.requests[i-1].err
		case next < len(reply) && reply[next] < 0:
			q.err = fmt.Errorf("redislimit: cannot read key %q as a count", q.keys[^reply[next]])
			next++
		case next+q.width() > len(reply):
			q.err = errors.New("redislimit: the reply from Redis is too short")
		default:
			q.now, q.reply = reply[0], reply[next:next+q.width()]
			next += q.width()
		}
	}
}
