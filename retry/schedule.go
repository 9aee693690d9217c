package retry

import (
	"errors"
	"math"
	"time"

	"github.com/ferry/ferry/config"
)

// MaxDelay is the longest wait between two attempts.
const MaxDelay = 7 * 24 * time.Hour

// A Schedule is a subscription's retry settings, with their defaults filled in.
type Schedule config.Retry

// Next returns the wait that follows when the given attempt, counted from 1,
// fails with err. It reports false if the message is to be dead-lettered.
func (s Schedule) Next(attempt int, err error) (time.Duration, bool) {
	if attempt >= s.Attempts || IsPermanent(err) {
		return 0, false
	}
	var after *afterError
	if errors.As(err, &after) {
		return min(max(after.delay, 0), MaxDelay), true
	}
	if len(s.Delays) > 0 {
		return s.Delays[min(max(attempt, 1), len(s.Delays))-1], true
	}
	// Compared as floats, since a long series overflows a Duration.
	grown := float64(s.Initial) * math.Pow(s.Multiplier, float64(attempt-1))
	if grown >= float64(s.Max) {
		return s.Max, true
	}
	return time.Duration(grown), true
}
