// Package redistest starts private Redis servers for tests and benchmarks, and
// breaks them on request.
//
// It runs the redis-server on PATH, or the program that the environment
// variable REDIS_SERVER names, such as valkey-server.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Server is a process that listens on a private socket. It ends with its test.
type Server struct {
	Socket string
	Addr   string        // its loopback address, if it has one
	Admin  *redis.Client // connected to Socket

	tb     testing.TB
	args   []string
	cmd    *exec.Cmd
	exited chan struct{}
}

func program() string { return cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server") }

// Available reports whether there is a server to run. In CI there must be.
func Available(tb testing.TB) bool {
	tb.Helper()
	_, err := exec.LookPath(program())
	if err != nil && os.Getenv("CI") != "" {
		tb.Fatalf("CI needs a Redis server: %v", err)
	}
	return err == nil && signals
}

// Start runs a server on a Unix socket alone, with the given command-line
// settings. It skips the test if none is [Available].
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	s := prepare(tb, append([]string{"--port", "0"}, settings...))
	s.Restart()
	return s
}

// StartTCP is like [Start], but the server also listens on a loopback port.
func StartTCP(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	return listen(tb, "--port", settings)
}

func listen(tb testing.TB, portSetting string, settings []string) *Server {
	tb.Helper()
	s := prepare(tb, append([]string{"--bind", "127.0.0.1"}, settings...))
	// Another process may take a free port before the server does.
	for range 3 {
		port := freePort(tb)
		s.Addr = net.JoinHostPort("127.0.0.1", port)
		s.args = append(s.args, portSetting, port, "--cluster-port", freePort(tb))
		if s.run() {
			return s
		}
	}
	s.fail()
	return nil
}

func prepare(tb testing.TB, settings []string) *Server {
	tb.Helper()
	if !Available(tb) {
		tb.Skip("needs redis-server")
	}
	dir, err := os.MkdirTemp("", "redis") //nolint:usetesting // a socket's path must be short
	must(tb, err)
	s := &Server{tb: tb, Socket: filepath.Join(dir, "sock")}
	conf := filepath.Join(dir, "conf") // a Sentinel needs a file to rewrite
	s.args = append([]string{conf, "--dir", dir, "--unixsocket", s.Socket, "--logfile", s.log(), "--save", ""}, settings...)
	s.Admin = s.connect()
	tb.Cleanup(func() {
		s.Admin.Close()
		s.Kill()
		_ = os.RemoveAll(dir)
	})
	must(tb, os.WriteFile(conf, nil, 0o600))
	return s
}

// Client returns a client with default options, which is closed with the test.
func (s *Server) Client() *redis.Client {
	return closeLater(s.tb, s.connect())
}

func (s *Server) connect() *redis.Client {
	// Left to detect the type of endpoint, go-redis would look the path up in DNS.
	noLookup := &maintnotifications.Config{EndpointType: maintnotifications.EndpointTypeNone}
	return redis.NewClient(&redis.Options{Network: "unix", Addr: s.Socket, MaintNotificationsConfig: noLookup})
}

// Do runs a command that must succeed, and returns its reply.
func (s *Server) Do(args ...any) *redis.Cmd {
	s.tb.Helper()
	cmd := s.Admin.Do(context.Background(), args...)
	must(s.tb, cmd.Err())
	return cmd
}

// Calls returns how often the server has run a command, in scripts too.
func (s *Server) Calls(command string) (calls int) {
	s.tb.Helper()
	stats := s.Admin.InfoMap(context.Background(), "commandstats")
	must(s.tb, stats.Err())
	_, _ = fmt.Sscanf(stats.Item("Commandstats", "cmdstat_"+command), "calls=%d", &calls) // one that never ran is not listed
	return calls
}

// Kill ends the process at once.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have ended already
		<-s.exited
	}
}

// Restart starts a killed server again, with no data.
func (s *Server) Restart() {
	s.tb.Helper()
	if !s.run() {
		s.fail()
	}
}

// run starts the process and reports whether it came up. It watches the socket,
// which no other process can own, and which is bound after the ports.
func (s *Server) run() (up bool) {
	s.tb.Helper()
	cmd, exited := exec.Command(program(), s.args...), make(chan struct{})
	cmd.SysProcAttr = endWithParent()
	must(s.tb, cmd.Start())
	s.cmd, s.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it ends by a signal
	}()
	Await(s.tb, "the server to start", func() bool {
		select {
		case <-exited:
			return true
		default:
		}
		conn, err := net.Dial("unix", s.Socket)
		if err == nil {
			conn.Close()
			up = s.Admin.Ping(context.Background()).Err() == nil
		}
		return up
	})
	return up
}

func (s *Server) log() string { return filepath.Join(filepath.Dir(s.Socket), "log") }

func (s *Server) fail() {
	s.tb.Helper()
	log, _ := os.ReadFile(s.log())
	s.tb.Fatalf("%s %q did not start:\n%s", program(), s.args, log)
}

// Await polls until done reports true, and fails the test after half a minute.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

func freePort(tb testing.TB) string {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func closeLater[C redis.UniversalClient](tb testing.TB, client C) C {
	tb.Cleanup(func() { client.Close() })
	return client
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
