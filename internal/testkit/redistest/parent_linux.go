package redistest

import "syscall"

// endWithParent covers a test binary that dies without running its cleanups.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
