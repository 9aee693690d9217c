package main

import "github.com/ferry/ferry/bench/internal/harness"

// A tenth of this is more than Ferry's prefetch at concurrency 1,000: see [harness.Meter].
const rabbitMessages = 165_000

func rabbitCases() []harness.Case {
	targets := []harness.Target{
		harness.AtLeast("Ferry / raw", rate("ferry").Over(rate("raw")), 0.85),
		harness.AtLeast("Ferry / the best peer", rate("ferry").Over(rate("watermill", "gocdk")), 1.4),
	}
	return []harness.Case{{
		Name: "rabbit-empty", Title: "RabbitMQ quorum queue, empty handler", Setup: rabbitBacklog, Targets: targets,
		Contestants: []harness.Contestant{
			{Name: "ferry", Settings: emptySettings, Messages: 120_000, Run: emptyWork(ferryConsumer(rabbitURL(), noStore, 0))},
			{Name: "raw", Settings: "one loop, prefetch 2,000, a multiple ack every 200", Messages: 120_000, Run: emptyWork(amqpConsumer(2000, 200, 1))},
			{Name: "watermill", Settings: "no router, 1 subscription, prefetch 2,000", Messages: 80_000, Run: emptyWork(watermillRabbit(1, 2000))},
			{Name: "gocdk", Settings: "one Receive loop, prefetch 8,000", Messages: 80_000, Run: emptyWork(cdkRabbit(8000, 1))},
		},
	}, {
		Name: "rabbit-10ms", Title: "RabbitMQ quorum queue, 10 ms handler", Setup: rabbitBacklog, Targets: targets,
		Contestants: []harness.Contestant{
			{
				Name: "ferry", Settings: slowSettings,
				Messages: rabbitMessages, Run: slowWork(ferryConsumer(rabbitURL(), noStore, slowConcurrency)),
			},
			{
				Name: "raw", Settings: "1,000 goroutines, no key order, prefetch 4,000, a multiple ack every 200",
				Messages: rabbitMessages, Run: slowWork(amqpConsumer(4000, 200, slowConcurrency)),
			},
			{
				Name: "watermill", Settings: "no router, 1,000 subscriptions, no key order, prefetch 4 each",
				Messages: 50_000, Run: slowWork(watermillRabbit(slowConcurrency, 4)),
			},
			{
				Name: "gocdk", Settings: "one Receive loop and 1,000 goroutines, no key order, prefetch 8,000",
				Messages: 80_000, Run: slowWork(cdkRabbit(8000, slowConcurrency)),
			},
		},
	}}
}
