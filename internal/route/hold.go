package route

import (
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/retry"
)

// Hold returns how long a broker must let the subscription keep a message
// unacked once it has started: one attempt, or under strict ordering the whole
// schedule. It stops adding at a year, which no such limit reaches.
func Hold(s config.Subscription) time.Duration {
	hold := s.Timeout
	for attempt := 1; s.Ordering == config.OrderingStrict && hold < 365*24*time.Hour; attempt++ {
		delay, again := retry.Schedule(s.Retry).Next(attempt, nil)
		if !again {
			break
		}
		hold += delay + s.Timeout
	}
	return hold
}
