package httplimit

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// setHeaders tells the client about c's limit. A cost that can never fit gets
// only the limit, since no time to come back would be true.
func (m *Middleware) setHeaders(h http.Header, c *charge) {
	s := m.slabs.Get().(*slab)
	if c.Limit == c.rule.Limit {
		h["X-Ratelimit-Limit"] = s.value(c.rule.quota)
	} else {
		h["X-Ratelimit-Limit"] = s.number(int64(c.Limit.Quota()))
	}
	if c.RetryAfter != arith.Never {
		h["X-Ratelimit-Remaining"] = s.number(int64(c.Remaining))
		h["X-Ratelimit-Reset"] = s.number(seconds(c.ResetAfter))
		if !c.Allowed {
			h["Retry-After"] = s.number(max(seconds(c.RetryAfter), 1))
		}
	}
	m.slabs.Put(s)
}

// slab cuts header values from memory that it allocates for many at a time, where
// Header.Set and Itoa would allocate twice for each. No piece is given out twice.
type slab struct {
	text   strings.Builder
	values []string
}

func (s *slab) value(text string) []string {
	if len(s.values) == 0 {
		s.values = make([]string, 32)
	}
	value := s.values[:1:1]
	value[0], s.values = text, s.values[1:]
	return value
}

func (s *slab) number(n int64) []string {
	var room [20]byte
	if s.text.Cap()-s.text.Len() < len(room) {
		s.text.Reset()
		s.text.Grow(512)
	}
	start := s.text.Len()
	s.text.Write(strconv.AppendInt(room[:0], n, 10))
	return s.value(s.text.String()[start:])
}

// seconds rounds up, so that a client who waits as told is not early.
func seconds(d time.Duration) int64 {
	return int64(arith.Add(d, time.Second-1) / time.Second)
}

func (m *Middleware) tooManyRequests(w http.ResponseWriter, _ *http.Request) {
	s := m.slabs.Get().(*slab)
	w.Header()["Content-Type"] = s.value("text/plain; charset=utf-8")
	m.slabs.Put(s)
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = io.WriteString(w, "Too Many Requests\n")
}
