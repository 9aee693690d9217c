package consumer

import (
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
		j.state, saved.Settled = saved, false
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
	return !saved.Settled
}

func (s *subscription) rowOf(j *job) idempotency.Row {
	return idempotency.Row{Topic: j.topic, Group: s.cfg.Group, Key: j.key}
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
		due = saved.Last().Time.Add(ackMargin) // or it could kill before the other's ack is committed
	}
	if due.After(state.Due) {
		state.Due = due
	}
}
