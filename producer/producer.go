// Package producer publishes messages, and returns only once the broker has
// them durably.
package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/enforce"
	"github.com/ferry/ferry/internal/running"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer/internal/outgoing"
)

// defaultTimeout bounds a publish whose context has no deadline.
const defaultTimeout = 30 * time.Second

// A Producer publishes to one broker. It is safe for concurrent use, and
// concurrent calls share round trips.
type Producer struct {
	broker adapters.Broker
	topics *enforce.Topics
}

// New returns a producer, or every reason why the policy or the broker cannot
// give what cfg asks for. It does no I/O but to read the policy: the caller
// provisions the broker, and closes it.
func New(cfg config.Config, broker adapters.Broker) (*Producer, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(enforce.Policy(cfg, broker, nil), broker.Check()); err != nil {
		return nil, err
	}
	return &Producer{broker: broker, topics: enforce.NewTopics(cfg, broker)}, nil
}

// Publish sends messages, and returns nil once the broker has confirmed them
// all. Otherwise it returns an [*Error], which tells how each one fared. If ctx
// has no deadline, it waits for up to 30 seconds.
//
// It fills in each empty ID, and changes nothing else. So publishing the same
// messages again after an error is safe: consumers drop the duplicates.
//
// Inside a handler, it adds the correlation-id, traceparent and tracestate
// headers of the message being handled, unless they are set. The correlation id
// of a message that has none is its ID.
func (p *Producer) Publish(ctx context.Context, msgs ...*message.Message) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	var failures *Error
	fail := func(i int, err error) {
		if failures == nil {
			failures = &Error{Results: make([]error, len(msgs))}
		}
		failures.Results[i] = err
	}

	now, cause := time.Now(), running.From(ctx)
	batch := make([]adapters.Outgoing, 0, len(msgs))
	for i, m := range msgs {
		err := outgoing.Validate(m)
		if err == nil {
			err = p.topics.Check(m.Topic)
		}
		if err != nil {
			fail(i, fmt.Errorf("%w: %w", ErrRefused, err))
			continue
		}
		batch = append(batch, adapters.Outgoing{Message: outgoing.Prepare(m, now, cause)})
	}
	if len(batch) > 0 {
		p.broker.Send(ctx, batch)
	}

	for i := range msgs {
		if failures != nil && failures.Results[i] != nil {
			continue
		}
		switch out := &batch[0]; {
		case errors.Is(out.Err, ErrRefused):
			fail(i, fmt.Errorf("topic %s: %w", out.Message.Topic, out.Err))
		case out.Err != nil:
			fail(i, fmt.Errorf("topic %s: %w: %w", out.Message.Topic, ErrOutcomeUnknown, out.Err))
		}
		batch = batch[1:]
	}
	if failures != nil {
		return failures
	}
	return nil
}
