package ratetext

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/arith"
)

// Format writes a rate as Parse reads it. The zero Rate is "unset".
func Format(r arith.Rate) string {
	if r == (arith.Rate{}) {
		return "unset"
	}
	if r.Per > 0 {
		for _, name := range []string{"month", "day", "h", "min", "s", "ms", "us", "ns"} {
			switch u := Length(name); {
			case r.Per == u:
				return fmt.Sprintf("%d/%s", r.N, name)
			case r.Per%u == 0:
				return fmt.Sprintf("%d/%d%s", r.N, r.Per/u, name)
			}
		}
	}
	return strconv.Itoa(r.N) + "/" + r.Per.String()
}
