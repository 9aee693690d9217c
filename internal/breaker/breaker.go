// Package breaker decides when a subscription's failures mean that something
// downstream is out, and what may run meanwhile. It has no I/O, clock or lock.
package breaker

import (
	"math/bits"
	"time"
)

// A State is what a [Breaker] lets through.
type State uint8

// A breaker goes from Closed to Open, to Recovering, and to either of the first two.
const (
	Closed     State = iota // everything
	Open                    // one probe after each cooldown
	Recovering              // twice as much at each step, for half a cooldown
)

// A Breaker watches the calls of one subscription.
type Breaker struct {
	threshold int
	cooldown  time.Duration
	steps     int // of a recovery

	state State
	since time.Time // it came to that state, or its last probe failed

	latest   Pass
	probe    Pass      // zero unless one is out
	tripped  Pass      // the call whose failure opened it
	worked   Pass      // the latest to succeed
	workedAt time.Time // a message that had failed by then may be poison

	streak, doubtful streak
	rotation
}

// New returns a closed breaker for a subscription with that many handler slots.
func New(failures int, cooldown time.Duration, slots int) *Breaker {
	return &Breaker{threshold: failures, cooldown: cooldown, steps: bits.Len(uint(max(slots-1, 1))) - 1}
}

// State returns the state as of now.
func (b *Breaker) State(now time.Time) State {
	if b.state == Recovering && (b.steps == 0 || now.Sub(b.since) >= b.step()*time.Duration(b.steps)) {
		b.state = Closed
	}
	return b.state
}

func (b *Breaker) step() time.Duration { return b.cooldown / time.Duration(2*b.steps) }

// Allows reports whether a call may start beside those that are running. If not,
// wait is how long until time alone may change that, or zero if it cannot.
func (b *Breaker) Allows(now time.Time, running int) (ok bool, wait time.Duration) {
	elapsed := max(now.Sub(b.since), 0)
	switch b.State(now) {
	case Open:
		if b.probe != 0 {
			return false, 0
		}
		return elapsed >= b.cooldown, b.cooldown - elapsed
	case Recovering:
		return running < 2<<(elapsed/b.step()), b.step() - elapsed%b.step()
	default:
		return true, 0
	}
}

// A Pass numbers a call, in order of starting. It goes back to
// [Breaker.Succeeded], [Breaker.Failed] or [Breaker.Unused].
type Pass uint64

// Begin starts a call that was allowed.
func (b *Breaker) Begin() Pass {
	if b.latest++; b.state == Open {
		b.probe = b.latest
	}
	return b.latest
}

// IsProbe reports whether the breaker is waiting to hear of p.
func (b *Breaker) IsProbe(p Pass) bool { return p == b.probe }

// Unused ends a call that says nothing of the downstream. If it was the probe, the
// next may start at once.
func (b *Breaker) Unused(p Pass) {
	if b.IsProbe(p) {
		b.probe = 0
	}
}

// Succeeded ends a call in which something was done. One that began before the
// failures did closes nothing: it may be from before the outage.
func (b *Breaker) Succeeded(now time.Time, p Pass) {
	b.worked, b.workedAt = max(b.worked, p), now
	b.streak, b.doubtful = streak{}, streak{}
	if b.state == Open && p > b.tripped {
		b.state, b.since, b.probe = Recovering, now, 0
	}
}

// A Failure is one message's.
type Failure struct {
	Key uint64

	// First and Previous are when it failed before, or zero.
	First, Previous time.Time
}

// Failed counts a failure.
func (b *Breaker) Failed(now time.Time, p Pass, f Failure) {
	switch {
	case b.IsProbe(p):
		b.noteFailure(f.Key)
		b.since, b.probe = now, 0
	case p < b.worked:
		// A later call succeeded, so this is slow poison, and its retries will be too.
		b.workedAt = now
	case b.state == Open:
		// It was running when the breaker opened, which it has no more to say about.
	case f.First.IsZero() || f.First.After(b.workedAt):
		b.count(now, p, f.Key, &b.streak, b.threshold)
	case f.Previous.Before(b.workedAt):
		// Others have succeeded since it began to fail, so the fault may be its own, and
		// the retries of some poison must not pass for an outage. But after a brownout
		// there may be nothing else. So such a message counts once, and for little.
		b.count(now, p, f.Key, &b.doubtful, max(10*b.threshold, 200))
	}
}

func (b *Breaker) count(now time.Time, p Pass, key uint64, s *streak, threshold int) {
	if s.add(key); s.length >= threshold && s.besideWorst() >= max(threshold/4, 1) {
		b.state, b.since, b.tripped, b.probes = Open, now, p, 0
		b.streak, b.doubtful = streak{}, streak{}
	}
}

// A streak is the failures since the last success. It has no more keys than its
// threshold, since that many open the breaker.
type streak struct {
	byKey         map[uint64]int
	length, worst int
}

func (s *streak) add(key uint64) {
	if s.byKey == nil {
		s.byKey = map[uint64]int{}
	}
	s.byKey[key]++
	s.length, s.worst = s.length+1, max(s.worst, s.byKey[key])
}

// besideWorst counts the failures that one bad key cannot explain.
func (s *streak) besideWorst() int { return s.length - s.worst }
