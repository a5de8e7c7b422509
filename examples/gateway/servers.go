package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	stopTimeout  = 20 * time.Second // for the requests in progress to finish
	writeTimeout = 10 * time.Minute // for a client to take one piece of a response
)

func newServer(h http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			stream := streamWriter{w}
			defer stream.extend() // for the end of the response, which net/http writes
			h.ServeHTTP(stream, r)
		}),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       5 * time.Minute, // this includes the time that a request is held
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

// streamWriter gives each write its own deadline. A Server's WriteTimeout is for
// the whole response, and would cut an event stream off.
type streamWriter struct{ http.ResponseWriter }

func (w streamWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w streamWriter) Write(b []byte) (int, error) {
	w.extend()
	return w.ResponseWriter.Write(b)
}

func (w streamWriter) extend() {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
}

// servers are HTTP servers that stop together.
type servers struct {
	ctx     context.Context // ends with its parent, or when a server fails
	group   *errgroup.Group
	log     *slog.Logger
	running []*http.Server
}

func newServers(ctx context.Context, log *slog.Logger) *servers {
	group, ctx := errgroup.WithContext(ctx)
	return &servers{ctx: ctx, group: group, log: log}
}

// start serves h, and returns the address that it got.
func (s *servers) start(name, addr string, h http.Handler) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", fmt.Errorf("%s server: %w", name, err)
	}
	server := newServer(h, s.log)
	s.running = append(s.running, server)
	s.group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("%s server: %w", name, err)
		}
		return nil
	})
	s.log.Info("listening", name, listener.Addr().String())
	return listener.Addr().String(), nil
}

// stop shuts the servers down, the last started first, since it needs the others.
func (s *servers) stop() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for _, server := range slices.Backward(s.running) {
		if server.Shutdown(ctx) != nil {
			err = errors.Join(fmt.Errorf("requests still running after %v were cut off", stopTimeout), server.Close())
		}
	}
	return errors.Join(err, s.group.Wait())
}
