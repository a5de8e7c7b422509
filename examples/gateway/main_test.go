package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parse(args ...string) (o options, err error) {
	flags := flag.NewFlagSet("gateway", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o.define(flags)
	err = flags.Parse(append([]string{"-listen=127.0.0.1:0", "-metrics=127.0.0.1:0"}, args...))
	return o, err
}

// process is a running gateway, and what it has written.
type process struct {
	t    *testing.T
	url  string
	stop func()

	mu     sync.Mutex
	output strings.Builder
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// await waits for output that matches, and returns its last group.
func (p *process) await(pattern string) string {
	var found []string
	require.Eventually(p.t, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		found = regexp.MustCompile(pattern).FindStringSubmatch(p.output.String())
		return found != nil
	}, 30*time.Second, 5*time.Millisecond, pattern)
	return found[len(found)-1]
}

func start(t *testing.T, args ...string) *process {
	o, err := parse(args...)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	p := &process{t: t, stop: func() { cancel(); running.Wait() }}
	running.Go(func() { assert.NoError(t, run(ctx, o, p, slog.New(slog.NewTextHandler(p, nil)))) })
	t.Cleanup(p.stop)
	p.url = "http://" + p.await(`gateway=(\S+)`)
	return p
}

// call returns the status and body of the response, or the error.
func call(method, url, forwardedFor string) string {
	r, _ := http.NewRequest(method, url, nil)
	r.Close = true
	r.Header.Set("X-Forwarded-For", forwardedFor)
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

func (p *process) logins(n int) (admitted int) {
	for range n {
		if strings.HasPrefix(call("POST", p.url+"/login", ""), "200") {
			admitted++
		}
	}
	return admitted
}

func TestWithNoFlagsItLimitsReloadsAndExportsMetrics(t *testing.T) {
	p := start(t)
	assert.Equal(t, p.url, p.await(`curl .*'(.*)/login`))
	assert.Equal(t, 5, p.logins(6))
	assert.Contains(t, call("GET", "http://"+p.await(`metrics=(\S+)`)+"/metrics", ""), `sluice_refused_total{name="gateway",part="login"} 1`)
	assert.Contains(t, call("GET", p.url+"/metrics", ""), "The upstream got")

	p.await("rules applied")
	require.NoError(t, os.WriteFile(p.await(`Edit (.*) to change`), []byte("rules: [{name: login, rate: 7/min}]"), 0o600))
	p.await("rules=1")
	assert.Equal(t, 2, p.logins(6))
}

func TestOnlyATrustedProxyIsBelieved(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Forwarded-For"))
	}))
	defer upstream.Close()
	for trusted, want := range map[string]string{"10.0.0.0/8": "200 127.0.0.1", "10.0.0.0/8, 127.0.0.1": "200 192.0.2.1, 127.0.0.1"} {
		p := start(t, "-upstream", upstream.URL, "-trusted-proxies", trusted)
		assert.Equal(t, want, call("GET", p.url, "192.0.2.1"))
	}
}

func TestARequestInProgressOutlivesTheSignal(t *testing.T) {
	signal := make(chan *process, 1)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		p := <-signal
		go p.stop()
		fmt.Fprint(w, p.await("stopping"))
	}))
	defer upstream.Close()
	p := start(t, "-upstream", upstream.URL)
	signal <- p
	assert.Equal(t, "200 stopping", call("GET", p.url, ""))
}

func TestGatewaysShareLimitsThroughRedisAndOutliveItsFailure(t *testing.T) {
	server := miniredis.RunT(t)
	args := []string{"-redis", "redis://" + server.Addr(), "-redis-timeout", "30s"}
	one, two := start(t, args...), start(t, args...)
	assert.Equal(t, 3, one.logins(3))
	assert.Equal(t, 2, two.logins(3))

	server.SetError("ERR out of order")
	assert.Equal(t, 5, one.logins(9))
	one.await("in this process alone")
}

func TestABadStartSaysWhy(t *testing.T) {
	for _, arg := range []string{"-upstream=localhost:3000", "-trusted-proxies=office", "-redis=localhost"} {
		_, err := parse(arg)
		require.Error(t, err, arg)
	}
	o := options{rules: filepath.Join(t.TempDir(), "rules.yaml")}
	require.NoError(t, os.WriteFile(o.rules, []byte("rules: [{name: a}]"), 0o600))
	require.ErrorIs(t, run(context.Background(), o, io.Discard, slog.New(slog.DiscardHandler)), sluice.ErrInvalid)
	assert.ErrorContains(t, run(context.Background(), options{listen: "no port"}, io.Discard, slog.New(slog.DiscardHandler)), "gateway server")
}
