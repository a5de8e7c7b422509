// Costs holds ordinary Go benchmarks of single calls, each beside its peers. For benchstat:
//
//	go test -run '^$' -bench . -count 10 ./costs > costs.txt
//	benchstat -col /by costs.txt
//
// As a program, it runs them three times and prints a table of the medians, with the best peer of each:
//
//	go run ./costs -bench 'Do|Map'
package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/bench/internal/kit"
)

func main() {
	pattern := flag.String("bench", ".", "run only the benchmarks that match this `regexp`")
	flag.Parse()
	var output strings.Builder
	for range 3 { // -count would run each three times in a row, so a noisy moment could spoil all its samples
		cmd := exec.Command("go", "test", "-run", "^$", "-bench", *pattern, "-benchtime", "150ms", "github.com/sluice/sluice/bench/costs")
		cmd.Stdout, cmd.Stderr = io.MultiWriter(&output, os.Stderr), os.Stderr
		kit.Check(cmd.Run())
	}
	kit.Header("", "Sluice", "Best peer", "Lead")
	for _, r := range parse(output.String()) {
		kit.Row(r.cells()...)
	}
}

// A row is one figure of one benchmark, for Sluice and its peers.
type row struct {
	name, unit string
	samples    map[string][]float64 // by the benchmark's last name, which follows "by="
}

// parse reads the output of go test, in which a line has a name, a count, and pairs of a figure and its unit.
func parse(output string) []row {
	var rows []row
	for _, line := range regexp.MustCompile(`(?m)^Benchmark(\S+)/by=(\S+?)(?:-\d+)?\s+\d+\s+(.*)$`).FindAllStringSubmatch(output, -1) {
		name, by := line[1], line[2]
		for pair := range slices.Chunk(strings.Fields(line[3]), 2) {
			i := slices.IndexFunc(rows, func(r row) bool { return r.name == name && r.unit == pair[1] })
			if i < 0 {
				i, rows = len(rows), append(rows, row{name, pair[1], make(map[string][]float64)})
			}
			rows[i].samples[by] = append(rows[i].samples[by], kit.Must(strconv.ParseFloat(pair[0], 64)))
		}
	}
	return rows
}

func (r row) cells() []string {
	label := strings.ReplaceAll(r.name, "/", " ")
	if r.unit != "ns/op" {
		label += ", " + strings.TrimSuffix(r.unit, "-ns/op")
	}
	median := func(by string) float64 { return kit.Percentile(r.samples[by], 50) }
	format := func(by string) string {
		if strings.HasSuffix(r.unit, "ns/op") {
			return kit.Time(median(by))
		}
		return fmt.Sprintf("%.0f", median(by))
	}
	peers := slices.DeleteFunc(slices.Sorted(maps.Keys(r.samples)), func(by string) bool { return by == "sluice" })
	if len(peers) == 0 {
		return []string{label, format("sluice"), "", ""}
	}
	best := slices.MinFunc(peers, func(a, b string) int { return cmp.Compare(median(a), median(b)) })
	lead := fmt.Sprintf("%.2f×", median(best)/median("sluice"))
	if median(best) < median("sluice") {
		lead = "**" + lead + "**"
	}
	return []string{label, format("sluice"), best + " " + format(best), lead}
}
