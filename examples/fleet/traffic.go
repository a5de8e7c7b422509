package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

// prompt stands for a request to a model.
type prompt struct {
	maxTokens int
	urgent    bool
	asked     time.Time
}

// makeTraffic asks for two chats a second, and for as much bulk work as it can get, until ctx ends.
func makeTraffic(ctx context.Context, chat, bulk func(prompt) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for range streams {
		group.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = bulk(prompt{maxTokens: 600, asked: time.Now()})
			}
			return err
		})
	}
	for ctx.Err() == nil {
		select {
		case <-time.After(500 * time.Millisecond):
			group.Go(func() error { return chat(prompt{maxTokens: 1500, urgent: true, asked: time.Now()}) })
		case <-ctx.Done():
		}
	}
	return group.Wait()
}

// api stands for the vendor's SDK.
type api struct{ url string }

type refusedError struct{ wait time.Duration }

func (e *refusedError) Error() string { return fmt.Sprint("refused for ", e.wait) }

// complete calls a model, and returns the tokens that it used.
func (a api) complete(ctx context.Context, model string, p prompt) (tokens int, err error) {
	query := url.Values{"max": {strconv.Itoa(p.maxTokens)}}
	if p.urgent {
		query.Set("waited", time.Since(p.asked).String())
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.url+"/"+model+"?"+query.Encode(), nil)
	if err != nil {
		return 0, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusTooManyRequests {
		return 0, &refusedError{time.Second}
	}
	_, err = fmt.Fscan(resp.Body, &tokens)
	return tokens, err
}
