package filelimit_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/filelimit"
)

const (
	childVariable = "FILELIMIT_TEST_CHILD" // the path for a child process to take from
	childQuota    = 600
)

func TestMain(m *testing.M) {
	if path := os.Getenv(childVariable); path != "" {
		fmt.Println(takeUntilRefused(path))
		return
	}
	goleak.VerifyTestMain(m)
}

// takeUntilRefused is a child process. It prints a line for each call that it may make.
func takeUntilRefused(path string) (lastLine string) {
	s, err := filelimit.Open(path)
	if err != nil {
		return err.Error()
	}
	for {
		d, err := s.Take(context.Background(), claim("k", childQuota))
		if err != nil {
			return err.Error()
		}
		if !d.Allowed {
			return "refused"
		}
		fmt.Println("admitted")
	}
}

func child(path string, command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), childVariable+"="+path, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// runAndKill starts a child, and kills it a moment after it is first admitted. It returns what the child printed.
func runAndKill(path string) (lines []string, err error) {
	cmd := child(path, os.Args[0])
	var out io.Reader
	if out, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		lines = append(lines, scanner.Text())
		if len(lines) == 1 {
			time.Sleep(rand.N(10 * time.Millisecond))
			_ = cmd.Process.Kill() // it may have ended
		}
	}
	_ = cmd.Wait() // it was killed
	return lines, nil
}

func TestProcessesThatAreKilledNeverGoOver(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	var admitted, killed atomic.Int64
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			for admitted.Load() <= childQuota {
				lines, err := runAndKill(path)
				if !assert.NotEmpty(t, lines, err) {
					return
				}
				for _, line := range lines {
					if line != "admitted" {
						assert.Equal(t, "refused", line)
						return
					}
					admitted.Add(1)
				}
				killed.Add(1)
			}
		})
	}
	wg.Wait()
	t.Log(admitted.Load(), "admitted;", killed.Load(), "killed")
	assert.LessOrEqual(t, admitted.Load(), int64(childQuota))
	assert.GreaterOrEqual(t, admitted.Load(), childQuota-killed.Load(), "a kill costs at most the call that it cut off")
}

// A limit on the size of a process's files fails a write part of the way through, as a full disk does.
func TestAWriteThatFailsAdmitsNothingAndLeavesTheFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has no ulimit")
	}
	path := newPath(t)
	s := open(t, path)
	for i := range 50 {
		take(t, s, claim(fmt.Sprint(i), 1))
	}
	before := contents(t, path)
	out, _ := child(path, "sh", "-c", `ulimit -f 1 && exec "$0"`, os.Args[0]).Output() // with -cover, it also fails to write that
	assert.Regexp(t, `^filelimit: .*limits: write .*: file too large\n`, string(out))
	require.Equal(t, before, contents(t, path))
	assert.NoFileExists(t, path+".new")
}
