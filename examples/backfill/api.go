package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

// fakeAPI stands in for somebody else's service. It takes rows in batches, counts each call as it
// arrives, with the tokens that it really takes, and refuses what is over its limits.
type fakeAPI struct {
	limits quota.Limits
	counts sluice.Store
}

// startAPI serves a fakeAPI on loopback. Given a Store it counts there, under keys
// of its own, so that several runs face one set of limits.
func startAPI(limits quota.Limits, counts sluice.Store) (url string, stop func(), err error) {
	own, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		return "", nil, err
	}
	if counts == nil {
		counts = own
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		own.Close()
		return "", nil, err
	}
	server := &http.Server{Handler: fakeAPI{limits, counts}, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	return "http://" + listener.Addr().String(), func() { server.Close(); own.Close() }, nil
}

func (a fakeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var rows []string
	if err := json.NewDecoder(r.Body).Decode(&rows); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	answer := work(rows)
	cost := map[string]int{quota.Calls: 1, tokens: answer.Tokens}
	var claims []sluice.Claim
	for unit, limits := range a.limits {
		for i, l := range limits {
			if l.Algorithm == sluice.SlidingWindow {
				l.Algorithm = sluice.SlidingLog // the same limit, counted exactly
			}
			claims = append(claims, sluice.Claim{Key: fmt.Sprint("backfill-api:", unit, i), Limit: l, N: cost[unit]})
		}
	}
	decisions, err := a.counts.TakeAll(r.Context(), claims)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if !decisions[0].Allowed {
		var wait time.Duration
		for _, d := range decisions {
			wait = max(wait, d.RetryAfter)
		}
		w.Header().Set("Retry-After", fmt.Sprint(int64(wait/time.Second+1)))
		http.Error(w, "over the limit", http.StatusTooManyRequests)
		return
	}

	time.Sleep(50*time.Millisecond + rand.N(100*time.Millisecond))
	_ = json.NewEncoder(w).Encode(answer) // it fails only if the client has left
}

// work rejects the rows that are invalid, and fails one in 25 of the others for now.
func work(rows []string) (r reply) {
	for _, text := range rows {
		r.Tokens += len(text)/4 + 1 + rand.IntN(maxReply/2)
		var outcome result
		if strings.Contains(text, "INVALID") {
			outcome = result{Error: "the row is invalid"}
		} else if rand.IntN(25) == 0 {
			outcome = result{Error: "try again", Temporary: true}
		}
		r.Results = append(r.Results, outcome)
	}
	return r
}
