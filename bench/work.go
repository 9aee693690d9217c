package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/bench/internal/harness"
)

const (
	slowHandler     = 10 * time.Millisecond
	slowConcurrency = 1000

	handlerTime  = "handler ms"
	shareOfLimit = "share of limit"
)

// A consumer gives each body to handle, and acks it when that returns. It stops
// when ctx ends, which is no error.
type consumer func(ctx context.Context, job *harness.Job, handle func(body []byte)) error

// emptyWork runs a consumer with a handler that only counts.
func emptyWork(consume consumer) func(context.Context, *harness.Job, *harness.Meter) error {
	return func(ctx context.Context, job *harness.Job, meter *harness.Meter) error {
		ctx, cancel := untilDone(ctx, meter)
		defer cancel()
		return consume(ctx, job, func(body []byte) { meter.Handled(harness.Seq(body)) })
	}
}

// slowWork runs a consumer with a handler that sleeps. A sleep overruns on a busy
// machine, so the limit is worked out from the time that it really took.
func slowWork(consume consumer) func(context.Context, *harness.Job, *harness.Meter) error {
	return func(ctx context.Context, job *harness.Job, meter *harness.Meter) error {
		ctx, cancel := untilDone(ctx, meter)
		defer cancel()
		var calls, timed, total atomic.Int64
		edge := int64(job.Messages / 10)
		err := consume(ctx, job, func(body []byte) {
			began := time.Now()
			time.Sleep(slowHandler)
			if n := calls.Add(1); n > edge && n <= int64(job.Messages)-edge { // the meter's window
				timed.Add(1)
				total.Add(int64(time.Since(began)))
			}
			meter.Handled(harness.Seq(body))
		})
		mean := time.Duration(total.Load() / max(timed.Load(), 1)).Seconds()
		meter.Set(handlerTime, mean*1000)
		meter.Set(shareOfLimit, meter.Rate()*mean/slowConcurrency)
		return err
	}
}

func ferryConsumer(broker, store string, concurrency int) consumer {
	return func(ctx context.Context, job *harness.Job, handle func([]byte)) error {
		return withFerry(ctx, ferryConfig(broker, store, job, concurrency), func(client *ferry.Client) error {
			err := client.Handle(subscription, ferry.HandlerFunc(func(_ context.Context, m *ferry.Message) error {
				handle(m.Body)
				return nil
			}))
			if err != nil {
				return err
			}
			return client.Run(ctx)
		})
	}
}

// rate is the best median rate among some contestants.
func rate(contestants ...string) harness.Figure { return harness.Highest(harness.Rate, contestants...) }
