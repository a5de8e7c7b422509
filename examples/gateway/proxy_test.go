package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
)

// pipes is a Listener in memory, which a synctest bubble can wait on.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

// connect runs server, and makes transport send everything to it.
func connect(t *testing.T, transport *http.Transport, server *http.Server) {
	listener := make(pipes)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
}

// gateway returns a client's way to upstream, through the gateway's server, wrap and its proxy.
func gateway(t *testing.T, wrap func(http.Handler) http.Handler, upstream http.HandlerFunc) *http.Transport {
	proxy, client := newProxy(&url.URL{Scheme: "http", Host: "upstream"}, nil, func(error) {}), &http.Transport{DisableCompression: true}
	connect(t, proxy.Transport.(*http.Transport), &http.Server{Handler: upstream})
	connect(t, client, newServer(wrap(proxy), slog.New(slog.DiscardHandler)))
	return client
}

// through gets a response from upstream by way of a gateway with no limits.
func through(t *testing.T, upstream http.HandlerFunc) *http.Response {
	resp, err := (&http.Client{Transport: gateway(t, func(h http.Handler) http.Handler { return h }, upstream)}).Get("http://gateway/")
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func TestAnUpstreamThatIsTooSlowIsA504AndOneThatFailsA502(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, http.StatusGatewayTimeout, through(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).StatusCode)
		assert.Equal(t, http.StatusBadGateway, through(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }).StatusCode)
	})
}

func TestAGuessCountsThoughItsClientHangsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules, err := rulefile.Load(file(t, "rules: [{name: logins, count: 401, rate: 2/h}]"))
		require.NoError(t, err)
		limits, err := httplimit.New(httplimit.Config{Rules: rules})
		require.NoError(t, err)
		defer limits.Close()
		client := &http.Client{Timeout: time.Second, Transport: gateway(t, limits.Wrap, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })}
		for range 2 {
			_, err := client.Get("http://gateway/")
			require.ErrorIs(t, err, context.DeadlineExceeded)
			synctest.Wait()
		}
		resp, err := client.Get("http://gateway/")
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
	})
}

func TestNoEncodingIsAskedForInTheClientsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		through(t, func(_ http.ResponseWriter, r *http.Request) { assert.Empty(t, r.Header["Accept-Encoding"]) })
	})
}

func TestAnEventStreamGoesOnForHours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, err := io.ReadAll(through(t, func(w http.ResponseWriter, _ *http.Request) {
			for range 5 {
				fmt.Fprint(w, "data: tick\n\n")
				w.(http.Flusher).Flush()
				time.Sleep(time.Hour)
			}
		}).Body)
		require.NoError(t, err)
		assert.Equal(t, strings.Repeat("data: tick\n\n", 5), string(body))
	})
}

func TestAClientThatStopsReadingIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, cut := time.Now(), make(chan time.Duration)
		through(t, func(w http.ResponseWriter, _ *http.Request) {
			// With no length, a timer of the proxy may wait on a mutex, which stops the bubble's clock.
			w.Header().Set("Content-Length", "1000000000")
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
			cut <- time.Since(start)
		})
		assert.Equal(t, writeTimeout, <-cut)
	})
}
