package consumer

import (
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/internal/wire"
)

// adopt takes over what the dedupe row remembers of j's failures, where that is
// further along than j itself. So a redelivery after a crash or a handover gets
// no attempt twice and none early.
func (s *subscription) adopt(j *job, saved *wire.State) {
	if !s.owns(j, saved) {
		s.inheritCrashes(j, saved)
		return
	}
	if j.state == nil || saved.Attempts > j.state.Attempts {
		j.state, saved.Stored = saved, false
	}
}

// owns reports whether saved is about j, rather than about another delivery of
// the same key, which has attempts of its own.
func (s *subscription) owns(j *job, saved *wire.State) bool {
	switch {
	case j.state != nil && j.state.ID == saved.ID:
		return true
	case j.copied || j.first || saved.Replays > 0:
		return false
	case saved.Origin != j.msg.Origin || !saved.Time.Equal(j.msg.Time):
		return false
	}
	return !saved.Stored
}

// markStored notes in j's row that its dead letter is confirmed, so that it runs
// again if it is read again, as after a rewind. It must not if it kills the
// process, or if its successors may have completed: then, and if this fails, it
// is only dead-lettered again.
func (s *subscription) markStored(j *job) {
	if s.keeper == nil || j.attempt.Key == "" || j.state.Reason == wire.Crashed || s.cfg.Ordering == config.OrderingStrict {
		return
	}
	claim, _ := s.keeper.Claim(s.settling, s.rowOf(j), false)
	if claim == nil {
		return
	}
	outcome, progress := idempotency.Released, []byte(nil)
	if saved := wire.ParseState(claim.Progress); saved != nil && saved.ID == j.state.ID && claim.Crashes == 0 {
		saved.Stored = true
		outcome, progress = idempotency.Failed, saved.Encode(wire.MaxState)
	}
	_, _ = claim.Finish(s.settling, outcome, progress)
}

func (s *subscription) rowOf(j *job) idempotency.Row {
	return idempotency.Row{Topic: j.topic, Group: s.cfg.Group, Key: j.attempt.Key}
}

// inheritCrashes treats the duplicate of a message that killed the process as
// just as dangerous. Otherwise the two would wipe each other's count for ever.
func (s *subscription) inheritCrashes(j *job, saved *wire.State) {
	if saved.Crashes == 0 || j.state != nil && (j.state.Replays > saved.Replays || j.state.Reason != "") {
		return
	}
	state := s.stateOf(j)
	state.Crashes = max(state.Crashes, min(saved.Crashes, maxCrashes-1))
	due := saved.Due
	if saved.Reason != "" {
		due = saved.Last().Time.Add(ackMargin)
	}
	if due.After(state.Due) {
		state.Due = due
	}
}

// ackMargin is time enough for the ack of a crashed message to be committed,
// before its duplicate gets to kill the process.
const ackMargin = 10 * time.Second
