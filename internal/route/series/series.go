// Package series holds the arithmetic of a retry schedule, for package config
// and for what imports it.
package series

import (
	"math"
	"time"
)

// Wait returns the wait after an attempt, counted from 1: from the delays if there
// are any, and otherwise from the exponential series.
func Wait(delays []time.Duration, initial time.Duration, multiplier float64, longest time.Duration, attempt int) time.Duration {
	if len(delays) > 0 {
		return delays[min(max(attempt, 1), len(delays))-1]
	}
	// Compared as floats, since a long series overflows a Duration.
	if grown := float64(initial) * math.Pow(multiplier, float64(attempt-1)); grown < float64(longest) {
		return time.Duration(grown)
	}
	return longest
}
