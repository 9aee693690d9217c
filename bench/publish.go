package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/bench/internal/harness"
	"github.com/ferry/ferry/config"
)

const (
	inFlight  = 10_000 // unconfirmed messages, as in Ferry's default buffer
	keyHeader = "key"  // where the other clients put a key, if the broker has no place for it
)

// A sender returns once the messages from first up to end are confirmed. If pace is
// not nil, it is called before each message. Batching senders cannot be paced.
type sender func(first, end int, pace func(seq int)) error

// A publisher connects, calls use, and closes.
type publisher func(ctx context.Context, job *harness.Job, use func(sender) error) error

// publishing times all but the first tenth, which makes the connections.
func publishing(p publisher) func(context.Context, *harness.Job, *harness.Meter) error {
	return func(ctx context.Context, job *harness.Job, meter *harness.Meter) error {
		return p(ctx, job, func(send sender) error {
			warm := job.Messages / 10
			if err := send(0, warm, nil); err != nil {
				return err
			}
			return meter.Time(job.Messages-warm, func() error { return send(warm, job.Messages, nil) })
		})
	}
}

func paced(first, end int, pace func(int)) iter.Seq[int] {
	return func(yield func(int) bool) {
		for seq := first; seq < end; seq++ {
			if pace != nil {
				pace(seq)
			}
			if !yield(seq) {
				return
			}
		}
	}
}

// pipelined keeps up to window messages unconfirmed. Each call of confirmed waits
// for one more.
func pipelined(window int, confirmed func() error, send func(seq int) error) sender {
	return func(first, end int, pace func(int)) error {
		for seq := range paced(first, end, pace) {
			if seq-first >= window {
				if err := confirmed(); err != nil {
					return err
				}
			}
			if err := send(seq); err != nil {
				return err
			}
		}
		for range min(window, end-first) {
			if err := confirmed(); err != nil {
				return err
			}
		}
		return nil
	}
}

// batched has some goroutines each publish size messages and wait for them, in turn.
func batched(goroutines, size int, publish func(first, end int) error) sender {
	return func(first, end int, pace func(int)) error {
		if pace != nil {
			return errors.New("a batching sender cannot be paced")
		}
		return inBatches(goroutines, size, first, end, publish)
	}
}

func newID() string { return uuid.Must(uuid.NewV7()).String() }

func ferryAsync(broker string) publisher {
	return func(ctx context.Context, job *harness.Job, use func(sender) error) error {
		return withFerry(ctx, config.Config{Broker: broker}, func(client *ferry.Client) error {
			return use(func(first, end int, pace func(int)) error {
				for seq := range paced(first, end, pace) {
					if _, err := client.PublishAsync(ctx, newMessage(job.Topic, seq)); err != nil {
						return err
					}
				}
				return client.Flush(ctx)
			})
		})
	}
}

func ferryBatches(broker string, goroutines, size int) publisher {
	return func(ctx context.Context, job *harness.Job, use func(sender) error) error {
		return withFerry(ctx, config.Config{Broker: broker}, func(client *ferry.Client) error {
			return use(batched(goroutines, size, func(first, end int) error {
				batch := make([]*ferry.Message, 0, end-first)
				for seq := first; seq < end; seq++ {
					batch = append(batch, newMessage(job.Topic, seq))
				}
				return client.Publish(ctx, batch...)
			}))
		})
	}
}

// brokerHolds is a Verify that reads the job's messages back, until it has them all
// or none has come for a while.
func brokerHolds(consume consumer) func(context.Context, *harness.Job) error {
	const patience = 15 * time.Second
	return func(ctx context.Context, job *harness.Job) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stalled := time.AfterFunc(patience, cancel)
		defer stalled.Stop()
		tally := harness.NewTally(job.Messages)
		err := consume(ctx, job, func(body []byte) {
			if seen := tally.Add(harness.Seq(body)); seen == job.Messages {
				cancel()
			} else if seen%1000 == 1 {
				stalled.Reset(patience)
			}
		})
		if err := errors.Join(err, tally.Check()); err != nil {
			return fmt.Errorf("reading back what was published: %w", err)
		}
		return nil
	}
}
