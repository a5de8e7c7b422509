package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	stopTimeout  = 20 * time.Second // for the requests in progress to finish
	writeTimeout = 10 * time.Minute // for a client to take one piece of a response
)

// serve runs a server until ctx ends, and then lets the requests in progress finish.
func serve(ctx context.Context, listener net.Listener, h http.Handler, log *slog.Logger) error {
	server := newServer(h, log)
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	err := server.Shutdown(grace)
	<-served //nolint:errcheck // it is ErrServerClosed
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("requests still running after %v were cut off", stopTimeout)
	}
	return err
}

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
