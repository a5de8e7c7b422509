package httplimit

import (
	"net/http"
	"time"

	"github.com/sluice/sluice/httplimit/internal/advice"
)

// ParseRetryAfter returns how long the server asked us to stay away, and whether
// it asked. Only a refusal asks (status 403, 429, 503 or 529), or a redirect that
// has a Retry-After.
//
// It believes the first of these that it can read:
//
//   - Retry-After, as seconds (a fraction is allowed) or a date.
//   - Retry-After-Ms, X-Ms-Retry-After-Ms or X-Amz-Retry-After, in milliseconds.
//   - The latest reset among the counts with nothing left. A count is a policy in
//     the IETF draft's RateLimit, or a pair such as X-RateLimit-Remaining and
//     X-RateLimit-Reset, in any vendor's spelling. A reset is seconds from now, a
//     Unix time, a duration such as 6m0s, or a date.
//   - On a 429, a reset that comes with no count.
//   - A minute, for a refusal from GitHub that names no time.
//
// A date or Unix time is measured from the response's Date, so the two clocks
// need not agree, and one in the past gives 0. A wait too long for a Duration
// gives the longest Duration: cap the result before you sleep.
func ParseRetryAfter(resp *http.Response) (time.Duration, bool) {
	if resp == nil {
		return 0, false
	}
	return advice.Wait(resp.StatusCode, resp.Header)
}
