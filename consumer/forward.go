package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/wire"
)

const sendTimeout = 30 * time.Second

// stateLimits are the sizes to try for a copy's state, until the broker has room.
var stateLimits = []int{wire.MaxState, 2048, 0}

// startForward has j's copy sent. s.mu is held.
func (s *subscription) startForward(j *job) {
	j.active = true
	s.tasks.Go(func() { s.forward(j, 0) })
}

// forward writes j's dead letter, or a retry copy that stays away for at least
// minDelay, and acks j only once the broker has confirmed it.
func (s *subscription) forward(j *job, minDelay time.Duration) {
	dead := j.state.Reason != ""
	out := adapters.Outgoing{Message: j.msg, Subscription: s.name, Route: adapters.ToDeadLetters}
	if !dead {
		out.Route, out.Delay = adapters.ToGroup, max(time.Until(j.state.Due), minDelay)
	}
	span := s.telemetry.Forward(s.settling, j.item())
	err := s.send(out, j.state)
	span.End(err)
	switch {
	case err != nil:
		s.log.Error("a copy could not be stored; its message stays with the broker",
			"message_id", j.msg.ID, "dead_letter", dead, "error", err)
	case dead:
		s.log.Error("dead-lettered a message", "message_id", j.msg.ID, "letter_id", j.state.ID,
			"reason", j.state.Reason, "attempts", j.state.Attempts, "error", j.state.Last().Error)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	j.copyErr = nil
	switch {
	case err == nil:
		if dead {
			s.handler.counts.countLetter(j.state.Reason)
			s.noteBurial(j)
		}
		s.ack(j)
	case !dead && errors.Is(err, adapters.ErrTooLarge):
		j.oversize = true
		s.parkUntilDue(j)
	default:
		j.copyErr = err
		s.park(j, j.stall(100*time.Millisecond, 5*time.Second), s.startForward)
	}
	s.dispatch()
}

// send stores a copy with as much of its state as the broker has room for.
func (s *subscription) send(out adapters.Outgoing, state *wire.State) error {
	ctx, cancel := context.WithTimeout(s.settling, sendTimeout)
	defer cancel()
	try := func() error {
		batch := []adapters.Outgoing{out}
		s.consumer.broker.Send(ctx, batch)
		return batch[0].Err
	}

	var err error
	for _, limit := range stateLimits {
		out.State = state.Encode(limit)
		if err = try(); !errors.Is(err, adapters.ErrTooLarge) {
			return err
		}
	}
	if out.Route != adapters.ToDeadLetters {
		return err
	}
	out.State, out.Bare = nil, true
	if err = try(); err == nil {
		// Never rate-limited: this line is the only record of why.
		s.consumer.opts.Logger.Error("a dead letter had no room for its context", "subscription", s.name,
			"message_id", out.Message.ID, "context", string(state.Encode(wire.MaxState)))
	}
	return err
}
