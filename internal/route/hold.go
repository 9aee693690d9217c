package route

import (
	"math/bits"
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/route/series"
)

// Wait returns what a schedule waits after the given attempt, counted from 1.
func Wait(r config.Retry, attempt int) time.Duration {
	return series.Wait(r.Delays, r.Initial, r.Multiplier, r.Max, attempt)
}

// Hold returns how long a broker must let the subscription keep a message
// unacked once it has started: one attempt, or under strict ordering the whole
// schedule. It stops adding at a year, which no such limit reaches.
func Hold(s config.Subscription) time.Duration {
	hold := s.Timeout
	if s.Ordering != config.OrderingStrict {
		return hold
	}
	for attempt := 1; attempt < s.Retry.Attempts && hold < 365*24*time.Hour; attempt++ {
		hold += Wait(s.Retry, attempt) + s.Timeout
	}
	return hold
}

// Halving returns how long a broker must let the subscription keep a message
// unacked for a batch that keeps timing out to be narrowed down to it. With less,
// the batch would be given back and form again for ever.
func Halving(s config.Subscription) time.Duration {
	if s.Batch.Size <= 0 {
		return 0
	}
	return s.Batch.Wait + time.Duration(1+bits.Len(uint(s.Batch.Size-1)))*s.Timeout
}
