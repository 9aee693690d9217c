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

	state   State
	epoch   uint64    // how often it has opened
	since   time.Time // it opened, or its last probe ended
	probing bool

	streak      streak
	lastSuccess time.Time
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
		if b.probing {
			return false, 0
		}
		return elapsed >= b.cooldown, b.cooldown - elapsed
	case Recovering:
		return running < 2<<(elapsed/b.step()), b.step() - elapsed%b.step()
	default:
		return true, 0
	}
}

// A Pass is leave for one call. It goes back to [Breaker.Succeeded],
// [Breaker.Failed] or [Breaker.Unused].
type Pass struct {
	epoch uint64
	Probe bool
}

// Begin starts a call that was allowed.
func (b *Breaker) Begin() Pass {
	b.probing = b.state == Open
	return Pass{b.epoch, b.probing}
}

// Unused ends a call that says nothing of the downstream. If it was a probe, the
// next may start at once.
func (b *Breaker) Unused(p Pass) {
	if p.Probe {
		b.probing = false
	}
}

// Succeeded ends a call in which something was done. Only a probe closes the
// breaker: a slow success may be from before the outage.
func (b *Breaker) Succeeded(now time.Time, p Pass) {
	b.lastSuccess = now
	b.streak.reset()
	if p.Probe {
		b.state, b.since, b.probing = Recovering, now, false
	}
}

// Failed counts one message's failure. First is when it first failed, if it had before.
func (b *Breaker) Failed(now time.Time, p Pass, key uint64, first time.Time) {
	b.noteFailure(key)
	switch {
	case p.Probe:
		b.since, b.probing = now, false
	case p.epoch != b.epoch:
		// It was running when the breaker opened, which it has no more to say about.
	case !first.IsZero() && !first.After(b.lastSuccess):
		// Others have succeeded since it began to fail, so the fault may be its own.
		// If these counted, the retries of some poison would pass for an outage.
	default:
		if b.streak.add(key); b.streak.length >= b.threshold && b.streak.besideWorst() >= max(b.threshold/4, 1) {
			b.state, b.since, b.probes = Open, now, 0
			b.epoch++
			b.streak.reset()
		}
	}
}

// A streak is the failures since the last success. It has no more keys than the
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

func (s *streak) reset() { *s = streak{} }
