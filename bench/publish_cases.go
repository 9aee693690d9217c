package main

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/bench/internal/harness"
)

const (
	asyncSettings   = "defaults; PublishAsync from one goroutine, then Flush"
	headersSettings = "the same, writing the headers that Ferry does"
)

func publishCases() []harness.Case {
	best := rate("ferry-async", "ferry-batch")
	targets := func(raw ...string) []harness.Target {
		return []harness.Target{
			harness.AtLeast("Ferry / raw", best.Over(rate(raw...)), 0.85),
			harness.AtLeast("Ferry / raw with the same headers", best.Over(rate("raw-headers")), 0.85),
		}
	}
	return []harness.Case{{
		Name: "kafka-publish", Title: "Kafka, confirmed publishing",
		Setup: sixPartitions, Contestants: kafkaPublishers(), Targets: targets("raw"),
	}, {
		Name: "rabbit-publish", Title: "RabbitMQ, confirmed publishing",
		Setup: rabbitQueue, Contestants: rabbitPublishers(), Targets: targets("raw", "raw-4"),
	}}
}

func sixPartitions(ctx context.Context, job *harness.Job) error { return kafkaTopic(ctx, job, 6) }

func publisherOn(reader consumer) func(name string, messages int, p publisher, settings string) harness.Contestant {
	return func(name string, messages int, p publisher, settings string) harness.Contestant {
		return harness.Contestant{Name: name, Settings: settings, Messages: messages, Run: publishing(p), Verify: brokerHolds(reader)}
	}
}

func kafkaPublishers() []harness.Contestant {
	entry := publisherOn(saramaLoop)
	return []harness.Contestant{
		entry("ferry-async", 500_000, ferryAsync(kafkaURL()), asyncSettings),
		entry("ferry-batch", 500_000, ferryBatches(kafkaURL(), 10, 1000), "defaults; 10 goroutines Publish 1,000 at a time"),
		entry("raw", 500_000, saramaPublisher(saramaBuffers(4096), false), "AsyncProducer, idempotent, acks=all, channels of 4,096, 10,000 in flight, no headers"),
		entry("raw-headers", 500_000, saramaPublisher(saramaBuffers(4096), true), headersSettings),
		entry("watermill", 200_000, watermillKafkaPublisher(saramaBuffers(4096), 8000), "idempotent, acks=all, channels of 4,096, 8,000 goroutines"),
		entry("gocdk", 200_000, cdkKafkaPublisher(saramaBuffers(4096), 8000), "idempotent, acks=all, channels of 4,096, 8,000 goroutines"),
	}
}

func rabbitPublishers() []harness.Contestant {
	entry := publisherOn(amqpConsumer(2000, 200, 1))
	return []harness.Contestant{
		entry("ferry-async", 60_000, ferryAsync(rabbitURL()), asyncSettings),
		entry("ferry-batch", 60_000, ferryBatches(rabbitURL(), 4, 500), "defaults; 4 goroutines Publish 500 at a time"),
		entry("raw", 60_000, amqpPublisher(2000, false), "one channel, persistent, mandatory, 2,000 unconfirmed, the key as its only header"),
		entry("raw-headers", 60_000, amqpPublisher(2000, true), headersSettings),
		entry("raw-4", 60_000, abreast(4, amqpPublisher(1000, false)), "as raw, on 4 connections with 1,000 unconfirmed each"),
		entry("watermill", 60_000, watermillRabbitPublisher(4, 500), "persistent, mandatory, 4 channels, transactions of 500"),
		entry("gocdk", 60_000, cdkRabbitPublisher(2000, 4), "persistent, mandatory, confirms, 2,000 goroutines on 4 topics"),
	}
}

// abreast opens a publisher n times, and has each send a part of the messages.
func abreast(n int, p publisher) publisher {
	if n == 1 {
		return p
	}
	return func(ctx context.Context, job *harness.Job, use func(sender) error) error {
		return p(ctx, job, func(first sender) error {
			return abreast(n-1, p)(ctx, job, func(rest sender) error {
				return use(func(from, to int, before func(int)) error {
					split := from + (to-from)/n
					var parts errgroup.Group
					parts.Go(func() error { return first(from, split, before) })
					parts.Go(func() error { return rest(split, to, before) })
					return parts.Wait()
				})
			})
		})
	}
}
