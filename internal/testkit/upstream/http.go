package upstream

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

// RoundTrip answers any request as a [Server.Call] of the first client, with the headers of the server's Kind.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	reply := s.Call(0)
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	resp.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	if reply.Refused {
		resp.StatusCode = cmp.Or(s.refusal, http.StatusTooManyRequests)
	}
	if reply.RetryAfter > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(reply.RetryAfter/time.Second)))
	}
	if s.counts != nil {
		s.counts(resp.Header, reply.decision)
	}
	return resp, nil
}

// xRateLimit writes a count in the X-RateLimit headers, with the Reset that number gives.
func xRateLimit(number func(reset time.Time) int64) func(http.Header, decision) {
	return func(h http.Header, d decision) {
		h.Set("X-RateLimit-Limit", strconv.Itoa(d.size))
		h.Set("X-RateLimit-Remaining", strconv.Itoa(d.left))
		h.Set("X-RateLimit-Reset", strconv.FormatInt(number(d.reset), 10))
	}
}
