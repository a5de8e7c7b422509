//go:build !unix

package redistest

// Without signals no server is Available, so these methods are never reached.
const signals = false

// Freeze needs Unix.
func (s *Server) Freeze() { s.tb.Skip("needs SIGSTOP") }

// Thaw needs Unix.
func (s *Server) Thaw() { s.tb.Skip("needs SIGCONT") }
