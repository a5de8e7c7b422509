package redislimit_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/redislimit"
)

// answer is a RoundTripper that always gives one response.
type answer http.Response

func (a answer) RoundTrip(*http.Request) (*http.Response, error) { return new(http.Response(a)), nil }

func newTransport(t *testing.T, server *redistest.Server, c httplimit.TransportConfig) *httplimit.Transport {
	c.Store = newStore(t, server.Client(), redislimit.Config{Timeout: time.Minute})
	transport, err := httplimit.NewTransport(c)
	require.NoError(t, err)
	t.Cleanup(transport.Close)
	return transport
}

func get(transport http.RoundTripper, url string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(bg, timeout)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	_, err := transport.RoundTrip(req)
	return err
}

// The values are as release 0.1.0 wrote them, for a host that has used 4 of 6 a day.
func TestATransportTakesOverTheCountsOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	now, later := time.Now().UnixMicro(), time.Now().Add(time.Hour).UnixMicro()
	for limit, command := range map[string][]any{
		"6/day burst 6":      {"SET", "sluice:v1:tb:{api.test}", fmt.Sprintf("[4,0,%d,6,86400000000]", now)},
		"6/day fixed-window": {"SET", "sluice:v1:fw:86400000000000:{api.test}", fmt.Sprintf("[%d,4]", later)},
		"6/day":              {"SET", "sluice:v1:sw:86400000000000:{api.test}", fmt.Sprintf("[%d,4]", later)},
		"6/day sliding-log":  {"ZADD", "sluice:v1:sl:86400000000000:{api.test}", later, fmt.Sprintf("[%d,4,4]", later)},
	} {
		require.NoError(t, server.Admin.FlushAll(bg).Err())
		require.NoError(t, server.Do(command...).Err())
		l := quota.MustParse(limit)[quota.Calls][0]
		transport := newTransport(t, server, httplimit.TransportConfig{Base: answer{StatusCode: http.StatusOK}, Limit: l})
		for range 2 {
			require.NoError(t, get(transport, "https://API.test:443/", time.Minute), limit)
		}
		require.ErrorIs(t, get(transport, "https://api.test/", 100*time.Millisecond), context.DeadlineExceeded, limit)
		transport.Close()

		old := newStore(t, server.Client(), redislimit.Config{Timeout: time.Minute})
		assert.False(t, take(t, old, sluice.Claim{Key: "api.test", Limit: l}).Allowed, "a process that is not yet upgraded, at %s", limit)
	}
}

func TestTransportsShareAPauseAndKeepTheirKeysOutOfRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := httplimit.TransportConfig{
		Base:   answer{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3000"}}},
		Limits: quota.MustParse("1000/min"),
		Key:    func(*http.Request) string { return "secret" },
	}
	one, two := newTransport(t, server, c), newTransport(t, server, c)
	require.NoError(t, get(one, "https://api.test/", time.Minute))
	one.Close() // which returns once Redis has heard
	require.ErrorContains(t, get(two, "https://api.test/", time.Minute), "paused")

	keys := server.Admin.Keys(bg, "*").Val()
	assert.NotEmpty(t, keys)
	assert.NotContains(t, fmt.Sprint(keys), "secret")
}
