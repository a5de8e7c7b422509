package kit

import (
	"syscall"
	"time"
)

// ProcessCPU returns the user and system time of all threads so far.
func ProcessCPU() time.Duration {
	var created, exited, kernel, user syscall.Filetime
	Check(syscall.GetProcessTimes(Must(syscall.GetCurrentProcess()), &created, &exited, &kernel, &user))
	span := func(t syscall.Filetime) time.Duration {
		return (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)) * 100
	}
	return span(kernel) + span(user)
}
