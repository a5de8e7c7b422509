package redislimit_test

import (
	"context"
	"errors"
	"flag"
	"net"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/internal/script"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// Most of these tests wait for a server, so run more of them at once than there are
	// processors. A -parallel on the command line is parsed later, and wins.
	_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 4)))
	// These belong to go-redis, and may sleep on for a second after a client's Close.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).dialConn"))
}

const (
	// patient is a Timeout that a loaded machine does not reach.
	patient = 20 * time.Second
	// long is a period in which no token comes back while a test runs.
	long = 1000 * 24 * time.Hour
)

var bg = context.Background()

func claim(a sluice.Algorithm, key string, n int, per time.Duration) sluice.Claim {
	return sluice.Claim{Key: key, Limit: storetest.Limit(a, n, per)}
}

func newStore(t *testing.T, client redis.UniversalClient, cfg redislimit.Config) *redislimit.Store {
	t.Helper()
	s, err := redislimit.New(client, cfg)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func take(t *testing.T, s sluice.Store, c sluice.Claim) sluice.Decision {
	t.Helper()
	d, err := s.Take(bg, c)
	require.NoError(t, err)
	return d
}

func peek(t *testing.T, s interface {
	Peek(context.Context, sluice.Claim) (sluice.Decision, error)
}, c sluice.Claim,
) sluice.Decision {
	t.Helper()
	d, err := s.Peek(bg, c)
	require.NoError(t, err)
	return d
}

// admitted makes a claim the given number of times, and counts its successes.
func admitted(t *testing.T, s sluice.Store, c sluice.Claim, times int) (n int) {
	t.Helper()
	for range times {
		if take(t, s, c).Allowed {
			n++
		}
	}
	return n
}

// look returns a call that reports on c, and is always refused.
func look(c sluice.Claim) []sluice.Claim {
	return []sluice.Claim{c, claim(sluice.FixedWindow, "paused", 0, time.Second)}
}

// remaining returns what is left of a claim's quota, and charges nothing.
func remaining(t *testing.T, s sluice.Store, c sluice.Claim) int {
	t.Helper()
	ds, err := s.TakeAll(bg, look(c))
	require.NoError(t, err)
	return ds[0].Remaining
}

func eachAlgorithm(t *testing.T, test func(*testing.T, sluice.Algorithm)) {
	for _, a := range storetest.Algorithms() {
		t.Run(a.String(), func(t *testing.T) { test(t, a) })
	}
}

// together starts a goroutine for each item, once the one before has blocked, and waits for them.
func together[T any](items []T, call func(T)) {
	var wg sync.WaitGroup
	for _, item := range items {
		wg.Go(func() { call(item) })
		synctest.Wait()
	}
	wg.Wait()
}

func upTo(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

// hammer has goroutines make calls until stop, which returns how many they made.
func hammer(goroutines int, call func(g int)) (stop func() int) {
	var wg sync.WaitGroup
	var stopped atomic.Bool
	var calls atomic.Int64
	for g := range goroutines {
		wg.Go(func() {
			for ; !stopped.Load(); calls.Add(1) {
				call(g)
			}
		})
	}
	return func() int {
		stopped.Store(true)
		wg.Wait()
		return int(calls.Load())
	}
}

// A fake is a miniredis in a synctest bubble, behind a link that can go wrong.
type fake struct {
	*miniredis.Miniredis
	t *testing.T

	delay      atomic.Int64 // of each round trip, in nanoseconds
	hung       atomic.Bool  // calls time out, without reaching the server
	loseReply  atomic.Bool  // the next call runs, and then fails
	roundTrips atomic.Int64
	before     func() // runs ahead of each round trip

}

func newFake(t *testing.T) *fake {
	f := &fake{Miniredis: miniredis.NewMiniRedis(), t: t}
	f.ClockTTL(true)
	t.Cleanup(f.Close)
	return f
}

// client returns a connected client that has the script loaded.
func (f *fake) client() *redis.Client {
	client := redis.NewClient(&redis.Options{
		Addr:   "127.0.0.1:0", // never dialled; go-redis would look up its default, a name
		Dialer: func(context.Context, string, string) (net.Conn, error) { return f.Dial() },
	})
	f.t.Cleanup(func() { client.Close() })
	require.NoError(f.t, client.ScriptLoad(bg, script.Source()).Err())
	client.AddHook(f)
	return client
}

func (f *fake) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f *fake) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds { // a net.Pipe has no buffer for a pipeline
			if cmd.Name() == "evalsha" {
				cmd.SetErr(f.trip(ctx, func() error { return next(ctx, []redis.Cmder{cmd}) }))
			}
		}
		return nil
	}
}

func (f *fake) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if !strings.HasPrefix(cmd.Name(), "eval") {
			return next(ctx, cmd)
		}
		return f.trip(ctx, func() error { return next(context.WithoutCancel(ctx), cmd) })
	}
}

func (f *fake) trip(ctx context.Context, call func() error) error {
	f.roundTrips.Add(1)
	if f.before != nil {
		f.before()
	}
	if f.hung.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	half := time.Duration(f.delay.Load() / 2)
	time.Sleep(half)
	err := call()
	time.Sleep(half)
	if f.loseReply.Swap(false) {
		return errors.New("connection lost")
	}
	return err
}
