package consumer

import (
	"context"
	"slices"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/telemetry"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

func (j *job) item() telemetry.Item {
	return telemetry.Item{Message: &j.msg, Topic: j.topic, State: j.state, Trail: &j.trail}
}

func (s *subscription) traceBatch(ctx context.Context, jobs []*job, msgs []*message.Message) (context.Context, *telemetry.Call) {
	if !s.telemetry.Processes(ctx) {
		return ctx, nil
	}
	items := make([]telemetry.Item, len(jobs))
	for i, j := range jobs {
		items[i] = j.item()
	}
	return s.telemetry.ProcessBatch(ctx, items, msgs)
}

// endSpan ends the span of j's call, if it has one.
func (j *job) endSpan(f *failure) {
	switch {
	case j.span == nil:
		return
	case f == nil:
		j.span.End(nil)
	default:
		j.span.End(&telemetry.Failure{Text: f.text, Type: f.kind, Stack: f.stack})
	}
	j.span = nil
}

func (n *counts) countLetter(reason wire.Reason) {
	n.deadLettered.Add(1)
	// A dedupe row of a later version may hold a reason that has no label here.
	if i := slices.Index(telemetry.Reasons[:], reason); i >= 0 {
		n.letters[i].Add(1)
	}
}

// readings are what a collection of metrics learns of this process.
func (c *Consumer) readings() []telemetry.Reading {
	var all []telemetry.Reading
	for _, status := range c.Status() {
		name := status.Subscription
		stats, limit := c.Stats(name), c.cfg.Subscriptions[name].Buffer
		r := telemetry.Reading{
			Subscription: name,
			Done:         stats.Done, Duplicates: stats.Duplicates, Filtered: stats.Filtered, Retried: stats.Retried, DeadLettered: stats.DeadLettered,
			InFlight: status.InFlight, Stuck: status.Stuck, Paused: status.Paused, Oldest: status.Oldest,
			Buffer:  telemetry.Buffer{MessageLimit: int64(limit.Messages), ByteLimit: int64(limit.Bytes)},
			Stalled: true,
		}
		if status.Breaker != BreakerNone {
			r.Breaker = string(status.Breaker)
		}
		c.mu.Lock()
		h, s := c.handlers[name], c.current.find(name)
		c.mu.Unlock()
		for i := range r.Letters {
			r.Letters[i] = h.counts.letters[i].Load()
		}
		if s != nil {
			s.read(&r)
		}
		all = append(all, r)
	}
	return all
}

func (s *subscription) read(r *telemetry.Reading) {
	s.mu.Lock()
	source, used, halted := s.source, s.due.used, s.flow.halted
	s.mu.Unlock()
	r.Buffer.Messages, r.Buffer.Bytes = int64(used.messages), int64(used.bytes)
	r.Stalled = source == nil || halted || source.Health() != nil
	r.Rebalancer, _ = source.(adapters.Rebalancer)
}
