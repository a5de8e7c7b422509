package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// A reply is the API's answer to a batch, which is a JSON array of rows.
type reply struct {
	Tokens  int      `json:"tokens"`
	Results []result `json:"results"` // one for each row
}

type result struct {
	Error     string `json:"error,omitempty"`
	Temporary bool   `json:"temporary,omitempty"`
}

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

// post sends a batch. It returns an error unless the API has answered for each row, and the
// response, whose body it has closed, if a whole one came.
func (c *client) post(ctx context.Context, rows []row) (*http.Response, reply, error) {
	resp, body, err := c.exchange(ctx, rows)
	if err != nil {
		return nil, reply{}, err
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		c.refused.Add(1)
	} else {
		c.calls.Add(1)
	}
	if resp.StatusCode != http.StatusOK {
		return resp, reply{}, fmt.Errorf("%s: %.200s", resp.Status, bytes.TrimSpace(body))
	}
	var r reply
	if err := json.Unmarshal(body, &r); err != nil {
		return resp, r, fmt.Errorf("reading the reply: %w", err)
	}
	if len(r.Results) != len(rows) {
		return resp, r, fmt.Errorf("the reply has %d results for %d rows", len(r.Results), len(rows))
	}
	c.tokens.Add(int64(r.Tokens))
	return resp, r, nil
}

func (c *client) exchange(ctx context.Context, rows []row) (*http.Response, []byte, error) {
	batch, err := json.Marshal(texts(rows))
	if err != nil {
		return nil, nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(batch))
	if err != nil {
		return nil, nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<20))
	return resp, body, err
}

func (c *client) used(unit string) float64 {
	if unit == tokens {
		return float64(c.tokens.Load())
	}
	return float64(c.calls.Load())
}
