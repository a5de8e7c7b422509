package httplimit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/meter"
)

func perMinute(n int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerMinute(n)}
}

func bucket(perSecond, burst int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: burst}
}

func byHeader(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.Header.Get(name) }
}

func global(*http.Request) string { return "all" }

// request builds one from a line such as "GET /", and header lines. "Peer" sets
// the address of the connection.
func request(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	r.Header = header(headers...)
	if peer := r.Header.Get("Peer"); peer != "" {
		r.RemoteAddr = peer
	}
	return r
}

// site is a Middleware around a handler that answers 200.
type site struct{ *httplimit.Middleware }

func newSite(t *testing.T, c httplimit.Config, rules ...httplimit.Rule) site {
	t.Helper()
	c.Rules = rules
	m, err := httplimit.New(c)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return site{m}
}

func (s site) handle(r *http.Request, h http.HandlerFunc) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.Wrap(h).ServeHTTP(w, r)
	return w
}

func (s site) serve(r *http.Request) *httptest.ResponseRecorder {
	return s.handle(r, func(http.ResponseWriter, *http.Request) {})
}

func (s site) get(headers ...string) *httptest.ResponseRecorder {
	return s.serve(request("GET /", headers...))
}

// passed sends n requests and returns how many were admitted.
func (s site) passed(n int, headers ...string) (admitted int) {
	for range n {
		if s.get(headers...).Code == http.StatusOK {
			admitted++
		}
	}
	return admitted
}

var errDown = errors.New("the store is down")

// flakyStore is a Store that counts its calls, and can be made slow or to fail.
type flakyStore struct {
	*meter.Store
	down  atomic.Bool
	calls atomic.Int64
	delay time.Duration
}

func newStore(t *testing.T, maxKeys int) *flakyStore {
	t.Helper()
	s, err := meter.NewStore(meter.StoreConfig{MaxKeys: maxKeys})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return &flakyStore{Store: s}
}

func (s *flakyStore) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	ds, err := s.TakeAll(ctx, []sluice.Claim{c})
	if err != nil {
		return sluice.Decision{}, err
	}
	return ds[0], nil
}

func (s *flakyStore) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	s.calls.Add(1)
	time.Sleep(s.delay)
	if s.down.Load() {
		return nil, errDown
	}
	return s.Store.TakeAll(ctx, cs)
}

// remote is a flakyStore that passes for one of ours on another machine.
type remote struct {
	reserve.Hook
	*flakyStore
	booked atomic.Int64
}

func newRemote(t *testing.T, roundTrip time.Duration) *remote {
	r := &remote{flakyStore: newStore(t, 0)}
	r.Hook, r.delay = reserve.Inside{Store: r, Owner: r}.Hook(), roundTrip
	return r
}

func (r *remote) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	r.booked.Add(1)
	time.Sleep(r.delay)
	if r.down.Load() {
		return errDown
	}
	return reserve.Of(r.flakyStore.Store).Store.Reserve(ctx, req, reply)
}
