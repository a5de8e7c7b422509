package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/didip/tollbooth/v8"
	"github.com/didip/tollbooth/v8/limiter"
	"github.com/go-chi/httprate"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"

	"github.com/sluice/sluice/bench/internal/kit"
)

// A server is a real rate limiter. It keeps a count for each value of keyHeader.
type server struct {
	name string
	kind kind
	url  string
}

const keyHeader = "X-Key"

// A kind is how a server counts.
type kind int

const (
	window  kind = iota
	bucket       // of limit.burst() calls
	noBurst      // a bucket of one call
)

// The arguments are the address, the calls a second, and the burst.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events { worker_connections 4096; }
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  limit_req_zone $http_x_key zone=rate:1m rate=%[2]dr/s;
  server {
    listen %[1]s;
    # "return" would answer before limit_req is asked, so these serve empty_gif.
    location /one   { limit_req zone=rate; empty_gif; }
    location /burst { limit_req zone=rate burst=%[3]d nodelay; empty_gif; }
  }
}
`

// The arguments are the address, the calls in a window, and its seconds.
const haproxyConfig = `
global
  nbthread 1
  maxconn 2000
defaults
  mode http
  timeout client 5m
  timeout server 5m
  timeout connect 5s
frontend in
  bind %[1]s
  stick-table type string len 128 size 1k expire 1h store http_req_rate(%[3]ds),gpc0,gpc0_rate(%[3]ds)
  http-request track-sc0 req.hdr(x-key)
  # The usual recipe, in which refused requests count too.
  http-request deny deny_status 429 if { path /all } { sc_http_req_rate(0) gt %[2]d }
  http-request deny deny_status 429 if { path /accepted } { sc_gpc0_rate(0) ge %[2]d }
  http-request sc-inc-gpc0(0)
  http-request return status 200 content-type text/plain string ok
`

// startServers starts every server that is installed, set to l. They end with ctx, and running waits for that.
func startServers(ctx context.Context, running *sync.WaitGroup, l limit) []server {
	ok := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	servers := []server{
		{"httprate", window, serveByKey(func() http.Handler {
			return httprate.LimitBy(l.calls, l.per, httprate.Key("*"))(ok)
		})},
		{"throttled", bucket, serveByKey(func() http.Handler {
			quota := throttled.RateQuota{MaxRate: throttled.PerSec(l.perSecond()), MaxBurst: l.burst() - 1}
			gcra := kit.Must(throttled.NewGCRARateLimiterCtx(kit.Must(memstore.NewCtx(1)), quota))
			return (&throttled.HTTPRateLimiterCtx{RateLimiter: gcra}).RateLimit(ok)
		})},
		{"tollbooth", bucket, serveByKey(func() http.Handler {
			booth := tollbooth.NewLimiter(float64(l.perSecond()), nil).SetBurst(l.burst())
			return tollbooth.LimitHandler(booth.SetIPLookup(limiter.IPLookup{Name: "RemoteAddr"}), ok)
		})},
	}

	address := freeAddress()
	config := fmt.Sprintf(nginxConfig, address, l.perSecond(), l.burst())
	if err := startProgram(ctx, running, address, config, "nginx", "-e", "stderr", "-p", ".", "-c"); err != nil {
		log.Printf("skipping nginx at %s: %v", l.name, err)
	} else {
		servers = append(servers,
			server{"nginx", bucket, "http://" + address + "/burst"},
			server{"nginx", noBurst, "http://" + address + "/one"})
	}

	address = freeAddress()
	config = fmt.Sprintf(haproxyConfig, address, l.calls, l.per/time.Second)
	if err := startProgram(ctx, running, address, config, "haproxy", "-db", "-f"); err != nil {
		log.Printf("skipping HAProxy at %s: %v", l.name, err)
	} else {
		servers = append(servers,
			server{"haproxy-all", window, "http://" + address + "/all"},
			server{"haproxy-accepted", window, "http://" + address + "/accepted"})
	}
	return servers
}

// startProgram runs a program in a temporary folder, with its config file as the last argument,
// and waits until it listens on address.
func startProgram(ctx context.Context, running *sync.WaitGroup, address, config, program string, args ...string) error {
	dir := kit.Must(os.MkdirTemp("", program))
	file := filepath.Join(dir, "config")
	kit.Check(os.WriteFile(file, []byte(config), 0o600))
	cmd := exec.CommandContext(ctx, program, append(args, file)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	err := cmd.Start()
	running.Go(func() {
		_ = cmd.Wait() // it ends by a signal
		kit.Check(os.RemoveAll(dir))
	})
	if err != nil {
		return err
	}
	for range 250 {
		if conn, err := net.Dial("tcp", address); err == nil {
			return conn.Close()
		}
		time.Sleep(20 * time.Millisecond)
	}
	return fmt.Errorf("it does not listen on %s", address)
}

// serveByKey serves each value of keyHeader with a limiter of its own, and returns the URL.
func serveByKey(newLimiter func() http.Handler) string {
	var mu sync.Mutex
	limiters := make(map[string]http.Handler)
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get(keyHeader)
		mu.Lock()
		if limiters[key] == nil {
			limiters[key] = newLimiter()
		}
		handler := limiters[key]
		mu.Unlock()
		handler.ServeHTTP(w, r)
	})).URL
}

func freeAddress() string {
	l := kit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}
