package main

import "github.com/ferry/ferry/bench/internal/harness"

func kafkaCases() []harness.Case {
	return []harness.Case{{
		Name: "kafka-empty", Title: "Kafka, 6 partitions, empty handler", Setup: kafkaBacklog(6),
		Contestants: []harness.Contestant{
			{Name: "ferry", Settings: "defaults, no store", Messages: 1_500_000, Run: emptyWork(ferryConsumer(kafkaURL(), noStore, 0))},
			{Name: "raw", Settings: "sarama's consumer group", Messages: 1_500_000, Run: emptyWork(saramaLoop)},
		},
		Targets: []harness.Target{harness.AtLeast("Ferry / raw", rate("ferry").Over(rate("raw")), 0.6)},
	}}
}
