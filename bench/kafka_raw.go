package main

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/ferry/ferry/bench/internal/harness"
)

// Ferry turns sarama's metrics off, so its rivals get the same.
func init() { metrics.UseNilMetrics = true }

// saramaConfig is as durable as Ferry: read committed, and idempotent with acks=all.
func saramaConfig() *sarama.Config {
	c := sarama.NewConfig()
	c.Version = sarama.V2_8_0_0
	c.Metadata.AllowAutoTopicCreation = false
	c.Consumer.IsolationLevel = sarama.ReadCommitted
	c.Consumer.Offsets.Initial = sarama.OffsetOldest
	c.Producer.RequiredAcks = sarama.WaitForAll
	c.Producer.Idempotent, c.Net.MaxOpenRequests = true, 1
	c.Producer.Partitioner = sarama.NewMurmur2Partitioner
	c.Producer.Return.Successes = true
	return c
}

// A claimFunc reads one partition.
type claimFunc func(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim) error

func (claimFunc) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimFunc) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (f claimFunc) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	return f(s, c)
}

// consumeClaims reads job.Topic as the group job.Name until ctx ends.
func consumeClaims(ctx context.Context, job *harness.Job, cfg *sarama.Config, f claimFunc) error {
	group, err := sarama.NewConsumerGroup(kafkaAddrs(), job.Name, cfg)
	if err != nil {
		return err
	}
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{job.Topic}, f)
	}
	return errors.Join(err, group.Close())
}

// saramaLoop is the usual loop: one message at a time in each partition.
func saramaLoop(ctx context.Context, job *harness.Job, handle func([]byte)) error {
	return consumeClaims(ctx, job, saramaConfig(), func(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
		for m := range c.Messages() {
			handle(m.Value)
			s.MarkMessage(m, "")
		}
		return nil
	})
}
