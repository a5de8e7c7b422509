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
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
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
	for trusted, want := range map[string]string{
		"10.0.0.0/8":            "200 127.0.0.1",
		"10.0.0.0/8, 127.0.0.1": "200 192.0.2.1, 127.0.0.1",
		"::ffff:127.0.0.0/104":  "200 192.0.2.1, 127.0.0.1",
	} {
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

	assert.Equal(t, 5, start(t, append(args, "-redis-prefix", "other:")...).logins(6))

	server.SetError("ERR out of order")
	assert.Equal(t, 2, one.logins(9), "Redis last told this one of three")
	assert.Zero(t, two.logins(9))
	one.await("in this process alone")
}

func TestABadStartSaysWhy(t *testing.T) {
	for _, arg := range []string{"-upstream=localhost:3000", "-trusted-proxies=office"} {
		_, err := parse(arg)
		require.Error(t, err, arg)
	}
	o := options{rules: filepath.Join(t.TempDir(), "rules.yaml")}
	require.NoError(t, os.WriteFile(o.rules, []byte("rules: [{name: a}]"), 0o600))
	require.ErrorIs(t, run(context.Background(), o, io.Discard, slog.New(slog.DiscardHandler)), sluice.ErrInvalid)
	assert.ErrorContains(t, run(context.Background(), options{listen: "no port"}, io.Discard, slog.New(slog.DiscardHandler)), "-listen")
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// once runs a gateway that is expected to exit by itself.
func once(t *testing.T, args ...string) (string, error) {
	o, err := parse(args...)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	var out strings.Builder
	err = run(ctx, o, &out, slog.New(slog.DiscardHandler))
	return out.String(), err
}

func TestCheckReadsTheRulesAndExits(t *testing.T) {
	out, err := once(t, "-check", "-listen=no port", "-rules", file(t, "rules: [{name: closed, rate: 0/s}]"))
	require.NoError(t, err)
	assert.Equal(t, "closed: 0/s, sliding-window\n", out)
	_, err = once(t, "-check", "-rules", file(t, "rules:\n- name: a\n  match: ANY /a"))
	require.ErrorContains(t, err, "line 3")
	_, err = once(t, "-check")
	assert.ErrorContains(t, err, "needs -rules")
}

func TestAHangUpReloads(t *testing.T) {
	p := start(t, "-rules", file(t, "rules: []"))
	p.await("rules applied")
	self, err := os.FindProcess(os.Getpid())
	require.NoError(t, err)
	if err := self.Signal(syscall.SIGHUP); err != nil {
		t.Skip("this system has no SIGHUP:", err)
	}
	p.await("(?s)rules applied.*rules applied")
	assert.Equal(t, 1, p.logins(1))
}

func TestARedisThatRefusesStopsTheStartAndOneThatIsDownDoesNot(t *testing.T) {
	server := miniredis.RunT(t)
	server.RequireAuth("right")
	for _, url := range []string{"redis://:secret@%s", "redis://%s", "redis://:secret@%s?addr=" + server.Addr(), "redis://:secret@%s:x/%%", "%s"} {
		_, err := once(t, "-redis", fmt.Sprintf(url, server.Addr()))
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "secret")
	}
	server.SetError("LOADING Redis is loading the dataset in memory")
	p := start(t, "-redis", "redis://:right@"+server.Addr()+"?max_retries=-1")
	p.await("cannot reach redis")
	assert.Equal(t, 5, p.logins(6))
}

func TestGatewaysShareLimitsThroughAClusterOrSentinels(t *testing.T) {
	cluster := redistest.StartCluster(t)
	master, sentinel := redistest.StartTCP(t), redistest.StartTCP(t, "--sentinel")
	host, port, _ := strings.Cut(master.Addr, ":")
	sentinel.Do("SENTINEL", "MONITOR", "main", host, port, 1)
	for i, url := range []string{
		"redis://" + cluster[0].Addr,
		"redis://" + cluster[1].Addr + "?addr=" + cluster[2].Addr,
		"redis://" + sentinel.Addr + "?master_name=main",
	} {
		args := []string{"-redis", url, "-redis-prefix", fmt.Sprint(i, ":"), "-redis-timeout", "30s"}
		assert.Equal(t, 3, start(t, args...).logins(3), url)
		assert.Equal(t, 2, start(t, args...).logins(3), url)
	}
	for url, why := range map[string]string{sentinel.Addr + "?master_name=mian": "no master", master.Addr + "?addr=" + master.Addr: "cluster support"} {
		_, err := once(t, "-redis", "redis://"+url)
		require.ErrorContains(t, err, why)
	}
	master.Do("CONFIG", "SET", "requirepass", "right")
	sentinel.Do("ACL", "SETUSER", "default", ">right")
	for _, url := range []string{"redis://:wrong@%s?master_name=main", "redis://:right@%s?master_name=main&password=wrong"} {
		_, err := once(t, "-redis", fmt.Sprintf(url, sentinel.Addr))
		assert.ErrorContains(t, err, "WRONGPASS", url)
	}
}

func TestAQueryArrivesUnchangedAndCannotSlipPastARule(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) }))
	defer upstream.Close()
	p := start(t, "-upstream", upstream.URL, "-rules", file(t, "rules: [{name: pdf, when: {query:format: pdf}, rate: 0/s}]"))
	for _, query := range []string{"ids=1;2;3&confirm=1", "off=100%&x=1", "b=%41&a"} {
		assert.Equal(t, "200 "+query, call("DELETE", p.url+"/orders?"+query, ""))
	}
	for _, query := range []string{"x=1;format=pdf", "format=pdf;x", "x=%&format=%70df", strings.Repeat("&", 20_000) + "format=pdf"} {
		assert.Equal(t, "429 Too Many Requests\n", call("GET", p.url+"/?"+query, ""))
	}
}
