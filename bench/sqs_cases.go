package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/bench/internal/harness"
	"github.com/ferry/ferry/config"
)

const (
	requestsPerMessage = "requests/message"
	sqsMessages        = 5000
)

// sqsCases count requests, which is what AWS charges for. Their rates are the stand-in's.
func sqsCases() []harness.Case {
	idle := &idleWatch{}
	setup := func(ctx context.Context, job *harness.Job) error {
		if err := idle.start(ctx, job); err != nil {
			return err
		}
		return sqsCounter(job)
	}
	backlog := func(ctx context.Context, job *harness.Job) error {
		if err := setup(ctx, job); err != nil {
			return err
		}
		return prefill(ctx, ferryConfig(sqsBroker(job.Params[standInParam]), noStore, job, 0), job)
	}
	requests := func(contestant string) harness.Figure { return harness.Median(requestsPerMessage, contestant) }
	return []harness.Case{{
		Name: "sqs-publish", Title: "SQS, publishing", Setup: setup,
		Contestants: []harness.Contestant{
			sqsPublisher("ferry-batch", "4 goroutines, each Publish with 100 messages", publishEach(4, 100)),
			sqsPublisher("ferry-async", "PublishAsync, then Flush", func(ctx context.Context, client *ferry.Client, job *harness.Job) error {
				return publishAsync(ctx, client, job.Topic, 0, job.Messages)
			}),
			sqsPublisher("ferry-single", "64 goroutines, each Publish with one message", publishEach(64, 1)),
		},
		Targets: []harness.Target{
			harness.AtMost("requests a message, batches", requests("ferry-batch"), 0.11),
			harness.AtMost("requests a message, PublishAsync", requests("ferry-async"), 0.11),
			harness.AtMost("requests a message, many goroutines", requests("ferry-single"), 0.11),
		},
	}, {
		Name: "sqs-consume", Title: "SQS, a backlog, empty handler", Setup: backlog,
		Contestants: []harness.Contestant{
			{Name: "ferry", Settings: "defaults, no store; counted from Run to its return", Messages: sqsMessages, Run: sqsConsume},
		},
		Targets: []harness.Target{harness.AtMost("requests a message", requests("ferry"), 0.21)},
	}, idle.benchCase()}
}

// A sqsPublish returns once all the job's messages are confirmed.
type sqsPublish func(context.Context, *ferry.Client, *harness.Job) error

func publishEach(goroutines, size int) sqsPublish {
	return func(ctx context.Context, client *ferry.Client, job *harness.Job) error {
		return inBatches(goroutines, size, 0, job.Messages, func(first, end int) error {
			return client.Publish(ctx, newMessages(job.Topic, first, end)...)
		})
	}
}

func sqsPublisher(name, settings string, publish sqsPublish) harness.Contestant {
	run := func(ctx context.Context, job *harness.Job, meter *harness.Meter) error {
		cfg := config.Config{Broker: sqsBroker(job.Params[counterParam]), Topics: map[string]config.Topic{job.Topic: {}}}
		return withFerry(ctx, cfg, func(client *ferry.Client) error {
			return countRequests(job, meter, func() error {
				return meter.Time(job.Messages, func() error { return publish(ctx, client, job) })
			})
		})
	}
	return harness.Contestant{Name: name, Settings: settings, Messages: sqsMessages, Run: run, Verify: verifyOnSQS}
}

func sqsConsume(ctx context.Context, job *harness.Job, meter *harness.Meter) error {
	cfg := ferryConfig(sqsBroker(job.Params[counterParam]), noStore, job, 0)
	return withFerry(ctx, cfg, func(client *ferry.Client) error {
		err := client.Handle(subscription, ferry.HandlerFunc(func(_ context.Context, m *ferry.Message) error {
			meter.Handled(harness.Seq(m.Body))
			return nil
		}))
		if err != nil {
			return err
		}
		ctx, cancel := untilDone(ctx, meter)
		defer cancel()
		// Run fails unless every delete was confirmed.
		return countRequests(job, meter, func() error { return client.Run(ctx) })
	})
}

func countRequests(job *harness.Job, meter *harness.Meter, f func() error) error {
	n, err := requestsDuring(job, f)
	meter.Set(requestsPerMessage, float64(n)/float64(job.Messages))
	return err
}

// verifyOnSQS reads the job's messages back, past the counter.
func verifyOnSQS(ctx context.Context, job *harness.Job) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	tally := harness.NewTally(job.Messages)
	err := ferryConsumer(sqsBroker(job.Params[standInParam]), noStore, 0)(ctx, job, func(body []byte) {
		if tally.Add(harness.Seq(body)) == job.Messages {
			cancel()
		}
	})
	if err := errors.Join(err, tally.Check()); err != nil {
		return fmt.Errorf("reading back what was published: %w", err)
	}
	return nil
}
