package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
)

// A record holds the figures behind the page, so that some tables can be measured
// again while the rest stay as they are. Its file has a line for each figure.
type record struct {
	conditions string // the machine, Go version and settings
	figures    map[cell]float64
}

type cell struct{ table, row, contender string }

// loadRecord reads a record. A missing file is an empty one.
func loadRecord(path string) (record, error) {
	rec := record{figures: map[cell]float64{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return rec, nil
	} else if err != nil {
		return rec, err
	}
	lines, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil || len(lines) == 0 || len(lines[0]) != 4 {
		return rec, errors.Join(fmt.Errorf("%s: want lines of table, row, contender and figure", path), err)
	}
	rec.conditions = lines[0][3]
	for _, line := range lines[1:] {
		if rec.figures[cell{line[0], line[1], line[2]}], err = strconv.ParseFloat(line[3], 64); err != nil {
			return rec, fmt.Errorf("%s: %w", path, err)
		}
	}
	return rec, nil
}

// result returns t with its recorded figures. It is unmeasured if any is missing.
func (rec record) result(t table) result {
	var missing error
	res := t.withFigures(func(i, j int) float64 {
		c := cell{t.name, t.rows[i].label, t.rows[i].entries[j].name}
		v, ok := rec.figures[c]
		if !ok && missing == nil {
			missing = fmt.Errorf("there is no figure for %s in the row %q", c.contender, c.row)
		}
		return v
	})
	if missing != nil {
		return result{table: t, err: missing}
	}
	return res
}

func saveRecord(path, conditions string, results []result) error {
	lines := [][]string{{"table", "row", "contender", conditions}}
	for _, r := range results {
		for _, o := range r.outcomes {
			for i, e := range o.entries {
				lines = append(lines, []string{r.name, o.label, e.name, strconv.FormatFloat(o.figures[i], 'g', -1, 64)})
			}
		}
	}
	var file bytes.Buffer
	if err := csv.NewWriter(&file).WriteAll(lines); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o644)
}
