package upstream

import (
	"math"
	"net/http"
	"time"
)

// These kinds count, and speak of their counts, as real servers do. The real ones are run in bench/servers.

// LikeNginx is a bucket of one call, which refuses with a bare 503.
func LikeNginx() Kind {
	return Kind{Name: "nginx", limiter: bucketOf(0), refusal: http.StatusServiceUnavailable}.withDefaults()
}

// LikeHAProxy estimates a sliding window from two fixed ones. It counts refusals too, and names no time.
func LikeHAProxy(window time.Duration) Kind {
	return Kind{Name: "HAProxy", limiter: estimatedWindowOf(window.Seconds(), true)}.withDefaults()
}

// LikeHttprate estimates a sliding window from two fixed ones. Its Reset is the present
// one's end as a Unix time, rounded down, so it often equals the Date.
func LikeHttprate(window time.Duration) Kind {
	return Kind{
		Name: "httprate", limiter: estimatedWindowOf(window.Seconds(), false), retryAfter: true,
		counts: xRateLimit(func(reset time.Time) int64 { return reset.Unix() }),
	}.withDefaults()
}

// LikeExpress is express-rate-limit: a fixed window, whose Reset is its end as a Unix time, rounded up.
func LikeExpress(window time.Duration) Kind {
	return Kind{
		Name: "express", limiter: fixedWindowOf(window.Seconds()), retryAfter: true,
		counts: xRateLimit(func(reset time.Time) int64 { return reset.Add(time.Second - 1).Unix() }),
	}.withDefaults()
}

// LikeThrottled is a bucket of a fifth of a second's worth. Its Reset is the seconds until
// it is full, rounded up, though there is room for a call much sooner.
func LikeThrottled() Kind {
	return Kind{
		Name: "throttled", limiter: bucketOf(0.2), retryAfter: true,
		counts: xRateLimit(func(reset time.Time) int64 { return int64(math.Ceil(time.Until(reset).Seconds())) }),
	}.withDefaults()
}

// LikeAzure states its limit by the minute, but judges each second by a sixtieth of it.
func LikeAzure() Kind {
	return Kind{Name: "Azure", limiter: fixedWindowOf(1), retryAfter: true}.withDefaults()
}

// A StatedLimit is a server whose client is told its limit, and should never be refused.
type StatedLimit struct {
	Told      string // for quota.Parse
	Kind      Kind
	PerSecond float64
	Length    time.Duration // of a run that spans several windows
	Used      float64       // the least percentage of the limit that the client should use
}

// StatedLimits returns the cases that both a Quota and a Transport must meet.
func StatedLimits() []StatedLimit {
	const short, long = 20 * time.Second, 4 * time.Minute
	return []StatedLimit{
		{"50/s", LikeHAProxy(time.Second), 50, short, 93},
		{"50/s", LikeHttprate(time.Second), 50, short, 93},
		{"50/s", LikeExpress(time.Second), 50, short, 93},
		{"50/s", LikeThrottled(), 50, short, 93},
		{"50/s burst 10", LikeThrottled(), 50, short, 99},
		{"10/s", LikeNginx(), 10, short, 93},
		{"300/min", LikeHAProxy(time.Minute), 5, long, 93},
		{"300/min", LikeHttprate(time.Minute), 5, long, 93},
		{"300/min", LikeExpress(time.Minute), 5, long, 93},
		{"600/min", LikeAzure(), 10, long, 93},
	}
}
