package httplimit_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

type transportConfig = httplimit.TransportConfig

// body is a request or response body that knows whether it was closed.
type body struct {
	io.Reader
	closed bool
}

func (b *body) Close() error { b.closed = true; return nil }

// origin stands for all servers. It notes what arrives, and gives the scripted
// replies, such as "429|Retry-After: 7", and then 200s.
type origin struct {
	*httplimit.Transport
	start   time.Time
	latency time.Duration // of each reply
	wg      sync.WaitGroup

	mu         sync.Mutex
	script     []string
	arrivals   []string
	replies    []*body
	idleClosed bool
}

type base struct{ *origin }

func (b base) CloseIdleConnections() { b.idleClosed = true }

func (b base) RoundTrip(r *http.Request) (*http.Response, error) {
	defer time.Sleep(b.latency)
	b.mu.Lock()
	defer b.mu.Unlock()
	arrival := fmt.Sprint(r.URL.Host, r.URL.Path, " at ", time.Since(b.start))
	if r.Body != nil {
		text, _ := io.ReadAll(r.Body)
		r.Body.Close()
		arrival += " " + string(text)
	}
	b.arrivals, b.replies = append(b.arrivals, arrival), append(b.replies, &body{Reader: strings.NewReader("")})
	resp := &http.Response{StatusCode: http.StatusOK, Body: b.replies[len(b.replies)-1]}
	if len(b.script) > 0 {
		lines := strings.Split(b.script[0], "|")
		b.script, resp.Header = b.script[1:], header(lines[1:]...)
		if _, err := fmt.Sscan(lines[0], &resp.StatusCode); err != nil {
			return nil, io.ErrUnexpectedEOF
		}
	}
	return resp, nil
}

func newOrigin(t *testing.T, c transportConfig, script ...string) *origin {
	t.Helper()
	o := &origin{start: time.Now(), script: script}
	c.Base, c.Margin = base{o}, -1 // so that the times are round
	var err error
	o.Transport, err = httplimit.NewTransport(c)
	require.NoError(t, err)
	t.Cleanup(o.Close)
	return o
}

// do returns the status of the response, or the error.
func (o *origin) do(ctx context.Context, method, url string, content io.Reader, headers ...string) string {
	r, _ := http.NewRequestWithContext(ctx, method, url, content)
	r.Header = header(headers...)
	resp, err := o.RoundTrip(r)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(resp.StatusCode)
}

// fetch starts a GET of each URL, in order.
func (o *origin) fetch(urls ...string) {
	for _, url := range urls {
		o.wg.Go(func() { o.do(context.Background(), http.MethodGet, url, nil) })
		synctest.Wait()
	}
}

func (o *origin) arrived() []string {
	o.wg.Wait()
	return o.arrivals
}

func TestEachHostIsPacedInOrderHoweverItIsSpelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1)})
		o.fetch("http://a/1", "https://A./2", "http://a:80/3", "http://a:81/", "http://b/", "http://a.:81/")
		assert.ElementsMatch(t, []string{"a/1 at 0s", "a:81/ at 0s", "b/ at 0s", "A./2 at 1s", "a.:81/ at 1s", "a:80/3 at 2s"}, o.arrived())
	})
}

func TestRetryAfterPausesTheWholeHostAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1)}, "200", "429|Retry-After: 7")
		o.fetch("http://a/1", "http://a/2", "http://a/3", "http://a/4")
		time.Sleep(3 * time.Second)
		o.fetch("http://a/5", "http://b/")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 1s", "b/ at 3s", "a/3 at 8s", "a/4 at 9s", "a/5 at 10s"}, o.arrived())
	})
}

func TestAPauseWastesNoToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: perMinute(1)}, "429|Retry-After: 70")
		o.latency = time.Second
		o.fetch("http://a/1", "http://a/2")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 1m11s"}, o.arrived())
	})
}

func TestAPauseStopsARequestThatIsAskingADistantStore(t *testing.T) {
	for name, c := range map[string]struct {
		burst   int
		latency time.Duration
		want    string
	}{
		"on arrival": {10, 0, "a/2 at 7.1s"},
		"in line":    {1, 1050 * time.Millisecond, "a/2 at 8.15s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := newStore(t, 0)
			store.delay = 100 * time.Millisecond
			o := newOrigin(t, transportConfig{Limit: bucket(1, c.burst), Store: store}, "429|Retry-After: 7")
			o.latency = c.latency
			o.fetch("http://a/1")
			time.Sleep(50 * time.Millisecond)
			o.fetch("http://a/2")
			assert.Equal(t, []string{"a/1 at 100ms", c.want}, o.arrived(), name)
		})
	}
}

func TestOnlyTheFirstInLineForAHostAsksTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1), Store: store})
		o.fetch("http://a/1", "http://a/2")
		before := store.calls.Load()
		o.fetch("http://a/3", "http://a/4")
		assert.Equal(t, before, store.calls.Load(), "a newcomer could take a token that came due")
		assert.Len(t, o.arrived(), 4)
	})
}

func TestRetriesArePacedWithTheirBodiesIntact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const now = "429|Retry-After: 0"
		o := newOrigin(t, transportConfig{Limit: bucket(5, 1), Attempts: 3}, now, now, "200", now, now)
		for _, text := range []string{"x", "y"} {
			r, _ := http.NewRequest(http.MethodPost, "http://a/", strings.NewReader(text))
			sent := r.Body
			resp, err := o.RoundTrip(r)
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, resp.StatusCode)
			assert.Equal(t, sent, r.Body, "the request is not changed")
		}
		assert.Equal(t, []string{"a/ at 0s x", "a/ at 200ms x", "a/ at 400ms x", "a/ at 600ms y", "a/ at 800ms y", "a/ at 1s y"}, o.arrived())
		for i, reply := range o.replies {
			assert.Equal(t, i%3 != 2, reply.closed, "only the refusals are closed")
		}
	})
}

func TestRetriesBackOffWhenTheServerNamesNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(5, 100), Attempts: 3}, "429", "503", "429")
		assert.Equal(t, "429", o.do(context.Background(), http.MethodGet, "http://a/", nil))
		assert.Equal(t, []string{"a/ at 0s", "a/ at 200ms", "a/ at 1.2s"}, o.arrived())
	})
}

func TestWhatIsRetried(t *testing.T) {
	for _, c := range []struct {
		method, header, reply string
		content               io.Reader
		want                  string
	}{
		{"GET", "", "503", nil, "200"},
		{"GET", "", "529", nil, "200"},
		{"PUT", "", "403|Retry-After: 1", nil, "200"},
		{"POST", "", "429", nil, "200"},
		{"POST", "Idempotency-Key: k", "503", nil, "200"},
		{"POST", "", "503|Retry-After: 1", nil, "503"},
		{"POST", "", "429", &body{Reader: strings.NewReader("no GetBody")}, "429"},
		{"GET", "", "403", nil, "403"},
		{"GET", "", "500", nil, "500"},
		{"GET", "", "network error", nil, "unexpected EOF"},
		{"GET", "", "429|Retry-After: 60", nil, "429"}, // past the deadline
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			o := newOrigin(t, transportConfig{Limit: bucket(5, 1), Attempts: 2}, c.reply)
			assert.Equal(t, c.want, o.do(ctx, c.method, "http://a/", c.content, c.header), "%v", c)
		})
	}
}

func TestAHugeRetryAfterIsCappedAndNotRetried(t *testing.T) {
	for maxPause, want := range map[time.Duration]string{0: "a/2 at 1h0m0s", time.Minute: "a/2 at 1m0s"} {
		synctest.Test(t, func(t *testing.T) {
			o := newOrigin(t, transportConfig{Limit: bucket(5, 5), Attempts: 9, MaxPause: maxPause}, "429|Retry-After: 9223372037")
			o.fetch("http://a/1", "http://a/2")
			assert.Equal(t, []string{"a/1 at 0s", want}, o.arrived())
		})
	}
}

func TestACancelledWaitClosesTheBodyAndCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1)})
		o.fetch("http://a/1")
		ctx, cancel := context.WithTimeout(context.Background(), time.Second/2)
		defer cancel()
		for range 2 { // live, then dead
			content := new(body)
			assert.Contains(t, o.do(ctx, http.MethodPost, "http://a/", content), context.DeadlineExceeded.Error())
			assert.True(t, content.closed)
		}
		o.fetch("http://a/2")
		assert.Equal(t, []string{"a/1 at 0s", "a/2 at 1s"}, o.arrived())
	})
}

func TestCloseWakesEveryWaitingRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1), Store: newStore(t, 0)}, "429|Retry-After: 9")
		o.fetch("http://paused/", "http://paced/")
		closed := func(url string) {
			assert.Equal(t, sluice.ErrClosed.Error(), o.do(context.Background(), http.MethodGet, url, nil))
		}
		for _, url := range []string{"http://paused/", "http://paused/", "http://paced/", "http://paced/"} {
			o.wg.Go(func() { closed(url) })
		}
		synctest.Wait()
		o.Close()
		closed("http://new/")
		assert.Len(t, o.arrived(), 2)
		assert.Zero(t, time.Since(o.start))
	})
}

func TestCloseStopsARequestThatIsAskingADistantStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		store.delay = time.Second
		o := newOrigin(t, transportConfig{Limit: bucket(1, 1), Store: store})
		o.fetch("http://a/")
		o.Close()
		assert.Empty(t, o.arrived())
	})
}

func TestTransportsShareAStoreAndSendNothingWhileItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, 0)
		c := transportConfig{Limit: perMinute(1), Store: store}
		one, two := newOrigin(t, c), newOrigin(t, c)
		one.fetch("http://a/")
		two.fetch("http://a/")
		assert.Equal(t, []string{"a/ at 1m0s"}, two.arrived())

		store.down.Store(true)
		for range 5 {
			one.wg.Go(func() {
				assert.Contains(t, one.do(context.Background(), http.MethodGet, "http://b/", nil), errDown.Error())
			})
		}
		assert.Len(t, one.arrived(), 1)
		assert.Equal(t, 2*time.Minute, time.Since(one.start), "all give up after the same minute")
	})
}

func TestCloseIdleConnectionsIsForwarded(t *testing.T) {
	o := newOrigin(t, transportConfig{Limit: perMinute(1)})
	(&http.Client{Transport: o}).CloseIdleConnections()
	assert.True(t, o.idleClosed)
}

func TestBadTransportSettingsAreNamed(t *testing.T) {
	for field, c := range map[string]transportConfig{
		"needs Limit":               {},
		"Algorithm":                 {Limit: sluice.Limit{Rate: sluice.PerSecond(1)}},
		"a nil *meter.Store":        {Limit: perMinute(1), Store: (*meter.Store)(nil)},
		"InFlight":                  {InFlight: -1},
		"cannot give a charge back": {InFlight: 1, Store: struct{ sluice.Store }{}},
		"Adaptive":                  {InFlight: 1, Adaptive: true},
		"Rate":                      {Limit: perMinute(0)},
		"not both":                  {Limit: perMinute(1), Limits: quota.MustParse("1/s")},
		`"tokens"`:                  {Limits: quota.MustParse("1/s, 9 tokens/s")},
		"Attempts":                  {Limit: perMinute(1), Attempts: -1},
		"MaxPause":                  {Limit: perMinute(1), MaxPause: -1},
	} {
		_, err := httplimit.NewTransport(c)
		require.ErrorIs(t, err, sluice.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
}
