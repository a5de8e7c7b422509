//go:build unix

package kit

import (
	"syscall"
	"time"
)

// ProcessCPU returns the user and system time of all threads so far.
func ProcessCPU() time.Duration {
	var u syscall.Rusage
	Check(syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
