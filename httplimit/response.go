package httplimit

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// setHeaders tells the client about c's limit. A cost that can never fit gets
// only the limit, since no time to come back would be true.
//
// Header.Set and Itoa would allocate twice for each header. Here the names are
// already canonical, and the values share one string and one array.
func setHeaders(h http.Header, c *charge) {
	names := [...]string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Retry-After"}
	numbers := []int64{int64(c.Limit.Quota()), int64(c.Remaining), seconds(c.ResetAfter), max(seconds(c.RetryAfter), 1)}
	if c.Allowed {
		numbers = numbers[:3]
	} else if c.RetryAfter == arith.Never {
		numbers = numbers[:1]
	}
	var (
		room [80]byte
		ends [len(names) + 1]int
	)
	digits := room[:0]
	for i, n := range numbers {
		digits = strconv.AppendInt(digits, n, 10)
		ends[i+1] = len(digits)
	}
	text, values := string(digits), make([]string, len(numbers))
	for i := range values {
		values[i] = text[ends[i]:ends[i+1]]
		h[names[i]] = values[i : i+1 : i+1]
	}
}

// seconds rounds up, so that a client who waits as told is not early.
func seconds(d time.Duration) int64 {
	return int64(arith.Add(d, time.Second-1) / time.Second)
}

func tooManyRequests(w http.ResponseWriter, _ *http.Request) {
	w.Header()["Content-Type"] = []string{"text/plain; charset=utf-8"}
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = io.WriteString(w, "Too Many Requests\n")
}
