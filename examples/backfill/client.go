package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/quota"
)

const (
	tokens     = "tokens" // the unit's name in -limits
	maxReply   = 500      // the most tokens in the API's answer
	firstRetry = 250 * time.Millisecond
)

// Cost is the most that a row can use: about a token for four bytes, and the
// longest reply. The Quota charges it before the call.
func (r row) Cost() quota.Cost { return quota.Cost{tokens: len(r.text)/4 + maxReply} }

// A client calls the API, and counts what it has used.
type client struct {
	http *http.Client
	url  string

	calls, tokens, refused atomic.Int64
}

func newClient(url string, workers int) *client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = workers // a call that must dial first arrives late
	return &client{http: &http.Client{Transport: transport, Timeout: 30 * time.Second}, url: url}
}

// send makes one try. Its error tells the pool what to do next. A call that timed
// out may still have been carried out, so the API must be safe to call twice.
func (c *client) send(ctx context.Context, r row) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader(r.text))
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return sluice.Backoff(firstRetry, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil {
		return sluice.Backoff(firstRetry, err)
	}

	failure := func() error { return fmt.Errorf("%s: %.200s", resp.Status, strings.TrimSpace(string(body))) }
	if resp.StatusCode == http.StatusTooManyRequests {
		c.refused.Add(1)
		wait, _ := httplimit.ParseRetryAfter(resp)
		return sluice.RetryAfter(wait, failure()) // pauses every row, in every process
	}
	c.calls.Add(1)
	switch {
	case resp.StatusCode >= http.StatusInternalServerError:
		return sluice.Backoff(firstRetry, failure()) // delays this row alone
	case resp.StatusCode != http.StatusOK:
		return failure() // another try would fail too
	}

	var reply struct{ Tokens int }
	if err := json.Unmarshal(body, &reply); err != nil {
		return fmt.Errorf("reading the reply: %w", err)
	}
	c.tokens.Add(int64(reply.Tokens))
	return quota.Settle(ctx, quota.Cost{tokens: reply.Tokens}) // gives back the rest of the estimate
}

func (c *client) used(unit string) float64 {
	if unit == tokens {
		return float64(c.tokens.Load())
	}
	return float64(c.calls.Load())
}
