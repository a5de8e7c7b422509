//go:build unix

package main

import (
	"syscall"
	"time"
)

// processCPU returns the user and system time of all threads so far.
func processCPU() time.Duration {
	var u syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
