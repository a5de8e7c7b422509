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

// stopTimeout is how long the requests in progress have to finish.
const stopTimeout = 20 * time.Second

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
	server := &http.Server{
		Handler:           h,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       5 * time.Minute, // these two include the time that a request is held
		WriteTimeout:      10 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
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
