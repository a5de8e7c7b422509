// Jobs runs whole jobs with Sluice, and as they are usually written with x/time/rate.
package main

import "github.com/sluice/sluice/bench/internal/kit"

func main() {
	kit.Header("", "Sluice", "x/time/rate")
	tierRows()
	tokenRows()
	crawlRows()
}
