// Shared measures callers who wait on one limit in a real Redis. It needs redis-server on the PATH.
//
//	go run ./shared -run 'Stores|Dispatcher'
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/bench/internal/rediscpu"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

const (
	far     = 20 * time.Millisecond
	farther = 100 * time.Millisecond
)

func main() {
	pattern := flag.String("run", "", "measure only the rows that match this `regexp`")
	flag.Parse()
	chosen := regexp.MustCompile(*pattern)
	if !redistest.Available(new(lab)) {
		log.Fatal("redis-server is not on the PATH")
	}

	kit.Header("Share of the limit used, Redis's CPU for each grant", "Sluice", "redis_rate")
	for _, row := range []struct {
		name    string
		measure func(*lab) (ours, peer string)
	}{
		{"600 waiters at 20/s, one Store", crowd{waiters: 600, rate: 20, stores: 1}.measure},
		{"600 waiters at 20/s, 30 Stores", crowd{waiters: 600, rate: 20, stores: 30}.measure},
		{"2,000 waiters at 100/s, one Store", crowd{waiters: 2000, rate: 100, stores: 1}.measure},
		{"2,000 waiters at 100/s, 30 Stores", crowd{waiters: 2000, rate: 100, stores: 30}.measure},
		{"6 waiters at 2,000/s, 3 Stores", few{rate: 2000}.measure},
		{"6 waiters at 2,000/s, 3 Stores, 20 ms away", few{rate: 2000, distance: far}.measure},
		{"Mixed costs on a window, 20 ms away", mixedCosts(far)},
		{"Mixed costs on a window, 100 ms away", mixedCosts(farther)},
		{"A Dispatcher's bulk work over a plain Pool's, 20 ms away", bulkBesideUrgent},
		{"InFlight of 8, calls of 200 ms, 3 Stores", inFlight},
	} {
		if chosen.MatchString(row.name) {
			kit.Row(measure(row.name, row.measure)...)
		}
	}
}

// measure gives a row a server of its own, and returns its cells.
func measure(name string, row func(*lab) (ours, peer string)) []string {
	l := new(lab)
	defer l.close()
	l.server = redistest.StartTCP(l)
	ours, peer := row(l)
	return []string{name, ours, peer}
}

// A lab is a Redis server and its clients. It stands in for the test that package redistest expects.
type lab struct {
	testing.TB
	server   *redistest.Server
	cleanups []func()
}

func (*lab) Helper()                           {}
func (*lab) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (*lab) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (l *lab) Cleanup(f func())                { l.cleanups = append(l.cleanups, f) }

func (l *lab) close() {
	for _, f := range slices.Backward(l.cleanups) {
		f()
	}
}

func (l *lab) redisCPU() time.Duration { return rediscpu.Used(l.server.Admin) }

// client returns a new client, each of whose round trips takes distance longer.
func (l *lab) client(distance time.Duration) *redis.Client {
	if distance > 0 {
		return l.server.Proxy(distance).Client()
	}
	client := redis.NewClient(&redis.Options{Addr: l.server.Addr})
	l.Cleanup(func() { client.Close() })
	return client
}

// stores returns n Stores with a client each, which stand for n processes.
func (l *lab) stores(n int, distance time.Duration) []*redislimit.Store {
	stores := make([]*redislimit.Store, n)
	for i := range stores {
		stores[i] = kit.Must(redislimit.New(l.client(distance), redislimit.Config{}))
		l.Cleanup(stores[i].Close)
	}
	return stores
}
