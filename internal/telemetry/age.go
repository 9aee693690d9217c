package telemetry

import (
	"time"

	"github.com/ferry/ferry/adapters"
)

// A sighting is what one collection knows of a subscription's oldest message.
type sighting struct {
	now      time.Time
	held     time.Time // of the oldest that this process holds, or zero
	finished int64     // by this process, ever
	stalled  bool      // see [Reading.Stalled]

	backlog  adapters.Backlog // zero if the broker did not say
	lookedAt time.Time
}

// An ager turns sightings into an age that keeps rising while nothing moves.
type ager struct {
	finished int64
	movedAt  time.Time // when a change of finished was last noticed

	lookedAt time.Time
	messages int64     // at that look
	since    time.Time // from when one of them has been waiting; zero if there were none
}

// age returns false if it is unknown.
func (a *ager) age(s sighting) (time.Duration, bool) {
	if s.finished != a.finished {
		a.finished, a.movedAt = s.finished, s.now
	}
	if n := s.backlog.Messages; n != nil && s.lookedAt.After(a.lookedAt) {
		switch {
		case s.backlog.Oldest != nil:
			a.since = *s.backlog.Oldest
		case *n == 0:
			a.since = time.Time{}
		case a.since.IsZero() || *n < a.messages: // another member may be at work
			a.since = s.lookedAt
		}
		a.lookedAt, a.messages = s.lookedAt, *n
	}

	if s.backlog.Messages == nil && !s.stalled {
		a.since = time.Time{} // it would have been given what was waiting
	}

	var age time.Duration
	switch moved := a.movedAt.After(a.lookedAt); {
	case a.since.IsZero():
	case s.backlog.Oldest != nil && moved: // that message may have finished since
		age = a.lookedAt.Sub(a.since)
	case s.backlog.Oldest != nil:
		age = s.now.Sub(a.since)
	default:
		if a.movedAt.After(a.since) {
			a.since = a.movedAt
		}
		age = s.now.Sub(a.since)
	}
	if !s.held.IsZero() {
		age = max(age, s.now.Sub(s.held))
	}
	return max(age, 0), !s.held.IsZero() || !a.since.IsZero() || s.backlog.Messages != nil
}
