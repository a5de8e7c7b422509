// Hidden has Adaptive and its peers find the limits of simulated servers, in ten minutes on an exact clock.
package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/internal/testkit/upstream"
)

// A setting is a point at which every kind of server is run.
type setting struct {
	perSecond float64
	latency   time.Duration
	ceiling   float64 // over the limit
}

func settings() []setting {
	return []setting{{10, 80 * time.Millisecond, 8}, {25, 700 * time.Millisecond, 2}, {80, 25 * time.Millisecond, 100}}
}

func main() {
	rows := [][]string{
		{"Limit used, mean"},
		{"Limit used, worst kind"},
		{"Calls refused, mean"},
		{"Calls refused, worst kind"},
		{"Fairness among four clients (Jain's index)"},
		{"A server that only gets slow: latency over unloaded"},
	}
	clients := []client{sluiceClient, awsClient, failsafeClient, aimdClient}
	columns := make([][]string, len(clients))
	kit.Together(len(clients), func(i int) { columns[i] = clients[i].column() })

	kit.Header("", "Sluice", "AWS SDK", "failsafe-go", "AIMD")
	for i, row := range rows {
		for _, column := range columns {
			row = append(row, column[i])
		}
		kit.Row(row...)
	}
}

// column runs a client on every kind of server that can be used fully, and returns its figure for each row.
func (c client) column() []string {
	var used, refused []float64
	byName := make(map[string]upstream.Score)
	for i, kind := range upstream.Kinds() {
		if !kind.Bounded {
			score := c.meanScore(kind, uint64(9000+10*i))
			used, refused = append(used, score.Used/100), append(refused, score.Refused/100)
			byName[kind.Name] = score
		}
	}
	return []string{
		kit.Percent(mean(used)), kit.Percent(slices.Min(used)), kit.Percent(mean(refused)), kit.Percent(slices.Max(refused)),
		fmt.Sprintf("%.2f", byName["four clients"].Fairness), fmt.Sprintf("%.1f×", byName["only gets slow"].Slowdown),
	}
}

func (c client) meanScore(kind upstream.Kind, seed uint64) upstream.Score {
	var used, refused, fairness, slowdown []float64
	for i, at := range settings() {
		kit.Simulate(func() {
			server := upstream.New(kind, at.perSecond, at.latency, seed+uint64(i))
			c.run(server, at.ceiling)
			score := server.Score()
			used, refused = append(used, score.Used), append(refused, score.Refused)
			fairness, slowdown = append(fairness, score.Fairness), append(slowdown, score.Slowdown)
		})
	}
	return upstream.Score{Used: mean(used), Refused: mean(refused), Fairness: mean(fairness), Slowdown: mean(slowdown)}
}

// run gives each of the server's clients workers enough for eight times the limit.
func (c client) run(server *upstream.Server, ceiling float64) {
	ctx, cancel := context.WithTimeout(context.Background(), upstream.Length)
	defer cancel()
	kit.Together(server.Clients, func(i int) {
		time.Sleep(time.Duration(i) * upstream.Stagger)
		c(ctx, errand{
			ceiling: int(ceiling * server.Limit),
			workers: 8 + int(8*server.Limit*server.Latency.Seconds()),
			call:    func() upstream.Reply { return server.Call(i) },
		})
	})
}

func mean(values []float64) (m float64) {
	for _, v := range values {
		m += v / float64(len(values))
	}
	return m
}
