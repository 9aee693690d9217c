package consumer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/keys"
	"github.com/ferry/ferry/internal/route"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/retry"
)

const (
	receiveBatch = 256

	// maxHold is how early a retry may arrive and still wait in memory, unless
	// the shortest step is longer: going round again would then make it late.
	maxHold = 5 * time.Second
)

// intake moves deliveries into the buffer whenever it has room. The source
// keeps polling while it has none.
func (s *subscription) intake(ctx context.Context) error {
	batch := make([]adapters.Delivery, receiveBatch)
	jobs := make([]*job, receiveBatch)
	sweep := s.requestSweep
	for ctx.Err() == nil {
		s.mu.Lock()
		full, room := s.due.full() || s.flow.halted, s.due.room()
		s.mu.Unlock()
		if full {
			select {
			case <-s.hasRoom:
			case <-ctx.Done():
			}
			continue
		}

		n, err := s.source.Receive(ctx, batch[:min(room.messages, receiveBatch)], room.bytes)
		for i := range n {
			if lease := batch[i].Receipt.Lease; i == 0 || lease != batch[i-1].Receipt.Lease {
				lease.Watch(sweep)
			}
			jobs[i] = s.newJob(&batch[i])
		}
		s.admit(jobs[:n])
		clear(batch[:n])
		clear(jobs[:n])
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *subscription) newJob(d *adapters.Delivery) *job {
	j := &job{receipt: d.Receipt, size: d.Size(), msg: d.Message}
	// A first delivery may be stale: a member that was frozen wakes to one that
	// others have tried since. So it counts only where the origin says nothing.
	j.first = d.First && d.Message.Origin == message.Origin{Topic: d.Message.Origin.Topic}
	j.entry.Value, j.attempt.Message = j, &j.msg
	if j.msg.ID == "" {
		j.msg.ID = cmp.Or(keys.CloudEvent(&j.msg), d.ForeignID)
	}

	// Another group's state is a copy that someone moved: it is new to this one.
	state := wire.ParseState(d.State)
	if state == nil || state.Group != s.cfg.Group {
		if j.msg.Topic == "" {
			j.msg.Topic = s.cfg.Topics[0]
		}
		j.topic = s.consumer.cfg.Topics[j.msg.Topic].Name
		return j
	}
	j.state, j.copied = revive(state, d.Message.Origin), true
	j.topic = s.consumer.cfg.Topics[s.cfg.Topics[0]].Name
	if keys.Storable(state.Topic) {
		j.topic = state.Topic
	}
	j.msg.Topic, j.msg.Origin = route.Logical(s.consumer.cfg, s.cfg, j.topic), state.Origin
	if keys.Storable(state.Key) {
		j.attempt.Key = state.Key
	}
	return j
}

// revive makes a state that came in a header fit to act on.
func revive(state *wire.State, from message.Origin) *wire.State {
	if state.Reason != "" {
		// A dead letter that was moved back is a replay. Its new id is derived,
		// so that a redelivery of it finds its own progress.
		return &wire.State{
			ID:    uuid.NewSHA1(uuid.Nil, fmt.Append(nil, state.ID, from)).String(),
			Group: state.Group, Topic: state.Topic, Origin: state.Origin, Time: state.Time,
			Key: state.Key, Replays: state.Replays + 1, Traceparent: state.Traceparent,
		}
	}
	if time.Until(state.Due) > retry.MaxDelay+time.Hour {
		state.Due = time.Time{} // Ferry never asks for that long
	}
	return state
}

func (s *subscription) admit(jobs []*job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, j := range jobs {
		j.arrive(now)
		j.index, s.jobs = len(s.jobs), append(s.jobs, j)
		s.due.charge(j)
		switch {
		case s.withdrawn(j):
			s.giveBack(j)
		case !j.copied && !route.Matches(s.cfg.Types, j.msg.Type):
			s.handler.counts.filtered.Add(1)
			s.ack(j)
		case j.ripe():
			s.enqueue(j)
		case time.Until(j.state.Due) <= max(maxHold, s.firstStep) && !s.notDue.full():
			s.parkUntilDue(j)
		default:
			// Round again, for at least the shortest step so that it does not spin.
			j.active = true
			s.tasks.Go(func() { s.forward(j, s.firstStep) })
		}
	}
	if s.flow.allowance > 0 {
		s.flow.allowance -= len(jobs)
		s.steer()
	}
	s.dispatch()
}
