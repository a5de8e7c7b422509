package redislimit

import (
	"context"
	"crypto/sha1"
	_ "embed"
	"errors"
	"fmt"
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

func newScript() script { return scriptOf(preludeLua + bucketLua + windowLua + logLua + mainLua) }

func scriptOf(source string) script {
	return script{source, fmt.Sprintf("%x", sha1.Sum([]byte(source)))}
}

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
func (k *link) exchange(ctx context.Context, requests []*request) error {
	var runs []*run
	for _, group := range k.group(requests) {
		runs = append(runs, &run{requests: group})
	}
	k.process(ctx, runs, "evalsha", k.script.hash)

	// After a restart, failover or flush the script is unknown, and nothing has run.
	var again []*run
	for _, r := range runs {
		if r.Err() != nil && redis.HasErrorPrefix(r.Err(), "NOSCRIPT") {
			again = append(again, r)
		}
	}
	if len(again) > 0 {
		k.process(ctx, again, "eval", k.script.source)
	}

	answered := false
	for _, r := range runs {
		r.deliver()
		answered = k.heard(r.Err()) || answered
	}
	if answered {
		return nil
	}
	return requests[0].err
}

// ping reports whether the server of a key answers. It leaves behind a connection
// and the script, even if the several round trips that takes outlast the timeout.
func (k *link) ping(key string) bool {
	ctx, cancel := context.WithTimeout(k.ctx, k.timeout)
	defer cancel()
	return k.heard(k.client.Eval(ctx, k.script.source, []string{key}, "[]").Err())
}

// heard reports whether a call's outcome came from a server. An error such as
// OOM comes at once, so it is no outage.
func (k *link) heard(err error) bool {
	if err == nil {
		k.mapped.Store(true)
		return true
	}
	_, fromRedis := errors.AsType[redis.Error](err)
	return fromRedis
}

// group divides requests among calls of the script. Keys that merely share a slot
// are kept apart too: while the slot moves, a call on several keys would fail.
func (k *link) group(requests []*request) [][]*request {
	if !k.sharded {
		return [][]*request{requests}
	}
	return groupBy(requests, func(r *request) string { return r.keys[0] })
}

// process makes the calls in one round trip, and leaves each its own outcome.
func (k *link) process(ctx context.Context, runs []*run, command, script string) {
	for _, r := range runs {
		r.IntSliceCmd = redis.NewIntSliceCmd(ctx, encode(command, script, r.requests)...)
		r.SetFirstKeyPos(3)
	}
	if len(runs) == 1 {
		runs[0].SetErr(k.client.Process(ctx, runs[0]))
		return
	}
	pipe := k.client.Pipeline()
	for _, r := range runs {
		_ = pipe.Process(ctx, r) // it only queues
	}
	_, _ = pipe.Exec(ctx) // the first of the errors that the calls hold
}

func encode(command, script string, requests []*request) []any {
	args := append(make([]any, 0, len(requests)+5), command, script, nil)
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
