// Package producer publishes messages, and returns only once the broker has
// them durably.
package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/running"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

// defaultTimeout bounds a publish whose context has no deadline.
const defaultTimeout = 30 * time.Second

// A Producer publishes to one broker. It is safe for concurrent use, and
// concurrent calls share round trips.
type Producer struct {
	broker adapters.Broker
}

// New returns a producer, or every reason why the broker cannot give what cfg
// asks for. It does no I/O: the caller provisions the broker, and closes it.
func New(cfg config.Config, broker adapters.Broker) (*Producer, error) {
	if _, err := cfg.Resolve(); err != nil {
		return nil, err
	}
	if err := broker.Check(); err != nil {
		return nil, err
	}
	return &Producer{broker: broker}, nil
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
		if err := validate(m); err != nil {
			fail(i, fmt.Errorf("%w: %w", ErrRefused, err))
			continue
		}
		batch = append(batch, adapters.Outgoing{Message: prepare(m, now, cause)})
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

func validate(m *message.Message) error {
	switch {
	case m == nil:
		return errors.New("the message is nil")
	case m.Topic == "":
		return errors.New("the message has no Topic")
	case m.Time.UTC().Year() < 0 || m.Time.UTC().Year() > 9999:
		return errors.New("the message's Time is outside the years 0 to 9999")
	}
	for _, h := range m.Headers {
		if wire.Reserved(h.Key) {
			return fmt.Errorf("header %q: names that begin with ferry- are reserved: rename it", h.Key)
		}
	}
	return nil
}

// prepare gives m an ID, and returns the message as it is to be sent.
func prepare(m *message.Message, now time.Time, cause *running.Attempt) message.Message {
	if m.ID == "" {
		m.ID = uuid.Must(uuid.NewV7()).String() // crypto/rand does not fail
	}
	out := *m
	out.Attempt, out.Origin = 0, message.Origin{}
	if out.Time.IsZero() {
		out.Time = now
	}
	if cause != nil {
		out.Headers = carryOn(slices.Clip(out.Headers), cause.Message)
	}
	return out
}

// carryOn adds the headers that tie a message to the one that caused it.
func carryOn(headers message.Headers, cause *message.Message) message.Headers {
	inherit := func(name, fallback string) {
		value, ok := cause.Headers.Get(name)
		if !ok {
			value = []byte(fallback)
		}
		if _, set := headers.Get(name); !set && len(value) > 0 {
			headers = append(headers, message.Header{Key: name, Value: value})
		}
	}
	inherit("correlation-id", cause.ID)
	if _, traced := headers.Get("traceparent"); !traced {
		inherit("traceparent", "")
		inherit("tracestate", "")
	}
	return headers
}
