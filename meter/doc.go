// Package meter computes limits from the clock, so a limit costs no goroutine.
package meter
