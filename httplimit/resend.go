package httplimit

import (
	"io"
	"net/http"
)

// repeatable reports whether req is safe to send again after a refusal. Only a
// 429 promises that the server did nothing.
func repeatable(req *http.Request, status int) bool {
	return (!hasBody(req) || req.GetBody != nil) && (status == http.StatusTooManyRequests || idempotent(req))
}

func idempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return req.Header["Idempotency-Key"] != nil || req.Header["X-Idempotency-Key"] != nil // as in net/http
}

// rewind returns req with a fresh body, or nil if it cannot have one.
func rewind(req *http.Request) *http.Request {
	if !hasBody(req) {
		return req
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	req = new(*req)
	req.Body = body
	return req
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func closeBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}

// discard reads a body that is known to be short, so that its connection can be
// used again.
func discard(resp *http.Response) {
	if resp.Body == nil {
		return
	}
	if resp.ContentLength > 0 && resp.ContentLength <= 4<<10 {
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	resp.Body.Close()
}
