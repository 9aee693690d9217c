package console

import (
	"slices"
	"sync"
	"time"

	"github.com/ferry/ferry"
)

const maxSamples = 360 // half an hour, by default

// The figures that have a plot.
const (
	backlog = iota
	oldestAge
	retries
	deadLetters
	figures
)

// A sample is one look's figures, with an age in nanoseconds. An unknown one is nil.
type sample struct {
	at     time.Time
	values [figures]*int64
}

// A reading is a subscription's latest status, and its past.
type reading struct {
	ferry.SubscriptionStatus
	at      time.Time // zero before the first report
	history []sample  // the oldest first
}

// A monitor keeps what WatchStatus has reported.
type monitor struct {
	patience time.Duration // after which a report is stale

	mu       sync.Mutex
	readings map[string]reading
}

func newMonitor(interval time.Duration) *monitor {
	return &monitor{patience: 2*interval + 5*time.Second, readings: map[string]reading{}}
}

func (m *monitor) record(report []ferry.SubscriptionStatus, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range report {
		past := m.readings[s.Subscription].history
		latest := sample{now, [figures]*int64{s.Backlog, (*int64)(s.OldestAge), s.Retries, s.DeadLetters}}
		// A new slice, since pages may be reading the old.
		m.readings[s.Subscription] = reading{s, now, slices.Concat(past[max(len(past)+1-maxSamples, 0):], []sample{latest})}
	}
}

func (m *monitor) read(subscription string) reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.readings[subscription]
}

func (m *monitor) isStale(r reading) bool { return !r.at.IsZero() && time.Since(r.at) > m.patience }

// unmeasured reports whether the look gave no figure at all, as when the broker is down.
func (r reading) unmeasured() bool {
	return r.Err != nil && r.history[len(r.history)-1].values == [figures]*int64{}
}

// lastKnown returns a figure's latest value, and when that was.
func (r reading) lastKnown(figure int) (*int64, time.Time) {
	for _, s := range slices.Backward(r.history) {
		if s.values[figure] != nil {
			return s.values[figure], s.at
		}
	}
	return nil, time.Time{}
}
