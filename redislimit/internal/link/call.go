package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// ErrApart is the error of a request whose keys Redis will not serve together:
// they are in different slots, or their slot is moving. Nothing has run.
var ErrApart = errors.New("redislimit: Redis cannot serve these keys in one script")

// Request is one atomic step of the script.
type Request struct {
	Keys []string // at least one; the first picks the node
	Args []byte
	// Merge lets identical requests on one key be served as one, which is what makes a hot
	// key cheap. The script is told how many they are, and they share a Reply.
	Merge bool

	Reply   []int64
	Now     int64 // the server's time, in microseconds
	Callers int64 // how many requests were merged
	Turn    int64 // among them, from 0

	err   error
	batch *batch
	first *Request // of those that it is merged with
}

// call is one run of the script.
type call struct {
	*redis.IntSliceCmd
	route    string // its first key
	requests []*Request
	sent     []*Request // those that are not merged into another
}

// NoRetry keeps go-redis from resending the call after a lost reply, which would
// charge it again.
func (*call) NoRetry() bool { return true }

// newCall merges the requests that may be, and puts them first, where the script is fastest.
func newCall(route string, requests []*Request) *call {
	c := &call{route: route, requests: requests, sent: make([]*Request, 0, len(requests))}
	byKey := make(map[string]*Request, len(requests))
	var others []*Request
	for _, r := range requests {
		r.first, r.Turn, r.Callers = r, 0, 1
		switch first := byKey[r.Keys[0]]; {
		case !r.Merge:
			others = append(others, r)
		case first != nil && bytes.Equal(first.Args, r.Args):
			r.first, r.Turn = first, first.Callers
			first.Callers++
		default:
			byKey[r.Keys[0]], c.sent = r, append(c.sent, r)
		}
	}
	c.sent = append(c.sent, others...)
	return c
}

// prepare makes the command. After the keys come two bytes for each request: which argument, from 1,
// has its Args, and how many requests it stands for. Reading Args is much of the script's work, so
// each is sent once.
func (c *call) prepare(ctx context.Context, command, script string) {
	cmd := append(make([]any, 0, len(c.sent)+6), command, script, nil, c.route)
	list, args := make([]byte, 0, 2*len(c.sent)), make([][]byte, 0, 4)
	for _, r := range c.sent {
		for _, key := range r.Keys {
			cmd = append(cmd, key)
		}
		i := slices.IndexFunc(args, func(a []byte) bool { return bytes.Equal(a, r.Args) })
		if i < 0 {
			i, args = len(args), append(args, r.Args)
		}
		list = append(list, byte(i+2), byte(r.Callers))
	}
	cmd[2] = len(cmd) - 3
	cmd = append(cmd, list)
	for _, a := range args {
		cmd = append(cmd, a)
	}
	c.IntSliceCmd = redis.NewIntSliceCmd(ctx, cmd...)
	c.SetFirstKeyPos(3)
}

// deliver shares out the script's reply: the time, then for each request a length and that many
// numbers. A length of -n means that its n-th key holds something foreign.
func (c *call) deliver() {
	reply, next := c.Val(), 1
	for _, r := range c.sent {
		if next >= len(reply) || reply[next] >= int64(len(reply)-next) {
			r.err = errors.New("redislimit: the reply from Redis is too short")
			continue
		}
		length := int(reply[next])
		if length < 0 {
			r.err = fmt.Errorf("redislimit: the key %q holds something else", r.Keys[-length-1])
		}
		r.Now, r.Reply = reply[0], reply[next+1:][:max(length, 0)]
		next += 1 + len(r.Reply)
	}
	for _, r := range c.requests {
		r.Now, r.Reply, r.Callers, r.err = r.first.Now, r.first.Reply, r.first.Callers, r.first.err
	}
}

func (c *call) fail(err error) {
	for _, r := range c.requests {
		r.err = err
	}
}
