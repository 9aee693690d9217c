package adaptertest

import (
	"context"
	"math"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
)

type measurer = func(context.Context, *memory.Broker, string) (adapters.Backlog, error)

// A gaugeFlaw is the part of a flaw for adapters.Gauge and adapters.Pinger.
type gaugeFlaw struct {
	backlog    measurer
	dead       func(int64, error) (int64, error)
	topic      func(int64) int64
	pingResult func(error) error
}

func (b flawed) Backlog(ctx context.Context, name string) (adapters.Backlog, error) {
	if b.flaw.gauge.backlog != nil {
		return b.flaw.gauge.backlog(ctx, b.Broker, name)
	}
	return b.Broker.Backlog(ctx, name)
}

func (b flawed) CountDeadLetters(ctx context.Context, name string) (int64, error) {
	if b.flaw.gauge.dead != nil {
		return b.flaw.gauge.dead(b.Broker.CountDeadLetters(ctx, name))
	}
	return b.Broker.CountDeadLetters(ctx, name)
}

func (b flawed) TopicBacklog(ctx context.Context, topic, group string) (int64, error) {
	n, err := b.Broker.TopicBacklog(ctx, topic, group)
	if b.flaw.gauge.topic != nil {
		n = b.flaw.gauge.topic(n)
	}
	return n, err
}

func (b flawed) Ping(ctx context.Context) error {
	if b.flaw.gauge.pingResult != nil {
		return b.flaw.gauge.pingResult(b.Broker.Ping(ctx))
	}
	return b.Broker.Ping(ctx)
}

// gaugeFlaws is flaws for the rules of adapters.Gauge and adapters.Pinger.
func gaugeFlaws() map[string]map[string]flaw {
	var mostDead int64
	return map[string]map[string]flaw{
		"a gauge counts what its own group has yet to finish": {
			"counts the log":           misread(func(b *adapters.Backlog) { b.Messages = b.Arrived }),
			"retries are messages":     misread(func(b *adapters.Backlog) { *b.Messages += *b.Retries }),
			"unknown retries are 0":    misread(func(b *adapters.Backlog) { *b.Retries = 0 }),
			"arrivals are forgotten":   misread(func(b *adapters.Backlog) { b.Arrived = b.Messages }),
			"an unknown age is 1970":   misread(func(b *adapters.Backlog) { b.Oldest = new(time.Unix(0, 0)) }),
			"an empty queue is aged":   misread(func(b *adapters.Backlog) { b.Oldest = new(time.Now()) }),
			"TopicBacklog is always 0": {gauge: gaugeFlaw{topic: func(int64) int64 { return 0 }}},
			"resolved letters count": {gauge: gaugeFlaw{dead: func(n int64, err error) (int64, error) {
				mostDead = max(mostDead, n)
				return mostDead, err
			}}},
			"missing letters are 0": {gauge: gaugeFlaw{dead: func(n int64, _ error) (int64, error) { return n, nil }}},
			"a missing group is empty": measure(func(ctx context.Context, b *memory.Broker, name string) (adapters.Backlog, error) {
				backlog, _ := b.Backlog(ctx, name)
				return backlog, nil
			}),
			"no topics is no messages": measure(func(ctx context.Context, b *memory.Broker, name string) (adapters.Backlog, error) {
				backlog, err := b.Backlog(ctx, name)
				if name != billing && name != audit {
					backlog.Messages = new(int64)
				}
				return backlog, err
			}),
			"one count for all groups": measure(func(ctx context.Context, b *memory.Broker, name string) (adapters.Backlog, error) {
				if name == audit {
					name = billing
				}
				return b.Backlog(ctx, name)
			}),
		},
		"looking changes no order and no First": {
			"requeues at the back": peek(func(ctx context.Context, b *memory.Broker, s adapters.Source, d adapters.Delivery) {
				b.Send(ctx, []outgoing{{Message: d.Message}})
				_ = s.Ack(ctx, []adapters.Receipt{d.Receipt})
			}),
			"counts as a delivery": peekAsDelivery(),
		},
		"Ping succeeds until Close": {
			"always well": {gauge: gaugeFlaw{pingResult: func(error) error { return nil }}},
			"never well":  {gauge: gaugeFlaw{pingResult: func(error) error { return adapters.ErrBlocked }}},
		},
	}
}

func measure(f measurer) flaw { return flaw{gauge: gaugeFlaw{backlog: f}} }

func misread(f func(*adapters.Backlog)) flaw {
	return measure(func(ctx context.Context, b *memory.Broker, name string) (adapters.Backlog, error) {
		backlog, err := b.Backlog(ctx, name)
		if err == nil {
			f(&backlog)
		}
		return backlog, err
	})
}

// peek has Backlog receive the first message, as if for its age.
func peek(then func(context.Context, *memory.Broker, adapters.Source, adapters.Delivery)) flaw {
	return measure(func(ctx context.Context, b *memory.Broker, name string) (adapters.Backlog, error) {
		s, err := b.Subscribe(ctx, name)
		if err != nil {
			return adapters.Backlog{}, err
		}
		head := make([]adapters.Delivery, 1)
		if n, _ := s.Receive(ctx, head, math.MaxInt); n > 0 {
			then(ctx, b, s, head[0])
		}
		_ = s.Close(ctx)
		return b.Backlog(ctx, name)
	})
}

func peekAsDelivery() flaw {
	seen := map[string]bool{}
	f := peek(func(_ context.Context, _ *memory.Broker, _ adapters.Source, d adapters.Delivery) {
		seen[d.Message.ID] = true
	})
	f.source = delivered(func(d *adapters.Delivery) { d.First = !seen[d.Message.ID] }).source
	return f
}
