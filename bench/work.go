package main

import (
	"crypto/sha256"
	"encoding/json"
	"runtime"
	"time"
)

// workTable asks how much of a pool's speed is left to see once handlers do something.
func workTable() table {
	t := table{
		name:  "work",
		title: "Pool and Map, for each item that does real work",
		about: "As for tiny items, with handlers that decode a small JSON document, hash 64 KB, or sleep as a call over the network " +
			"would. The work soon hides the pool, so expect ties: only short handlers gain from a cheaper one. " +
			"conc is its pool beside Pool and its stream beside Map. The sleepers have 256 workers, and the rest one for each core.",
		unit:   nanoseconds(),
		rounds: 3,
	}
	document, block := []byte(`{"id": 1234, "name": "A widget", "tags": ["small", "blue"], "price": 12.5}`), make([]byte, 64<<10)
	decode := func(int) {
		var product struct {
			ID    int
			Name  string
			Tags  []string
			Price float64
		}
		check(json.Unmarshal(document, &product))
	}
	for _, job := range []struct {
		label   string
		workers int
		do      func(int)
	}{
		{"decode JSON", runtime.GOMAXPROCS(0), decode},
		{"hash 64 KB", runtime.GOMAXPROCS(0), func(int) { runtime.KeepAlive(sha256.Sum256(block)) }},
		{"sleep 1 ms", 256, func(int) { time.Sleep(time.Millisecond) }},
	} {
		pooled := func(c crew) probe { return handling(c, job.workers, 1, job.do) }
		mapped := func(m mapper) probe { return inputsOf(maxBatch, func(n int) { m.checked(job.workers, n, job.do) }) }
		t.rows = append(t.rows, row{label: "Pool, " + job.label, entries: []entry{
			ours("Sluice", pooled(sluiceCrew)), peer("pond", pooled(pondCrew())), peer("conc", pooled(concCrew)), peer("errgroup", pooled(errgroupCrew)),
		}}, row{label: "Map, " + job.label, entries: []entry{
			ours("Sluice", mapped(sluiceMap)), peer("conc", mapped(concMap)), peer("rill", mapped(rillMap)),
		}})
	}
	return t
}
