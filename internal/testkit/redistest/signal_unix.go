//go:build unix

package redistest

import "syscall"

const signals = true

// Freeze stops the process: it still accepts connections, and never answers.
func (s *Server) Freeze() {
	must(s.tb, s.cmd.Process.Signal(syscall.SIGSTOP))
	// The signal takes effect a moment later, and only a parent's wait says when.
	var status syscall.WaitStatus
	_, err := syscall.Wait4(s.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	must(s.tb, err)
}

// Thaw lets a frozen process go on.
func (s *Server) Thaw() { must(s.tb, s.cmd.Process.Signal(syscall.SIGCONT)) }
