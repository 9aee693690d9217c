package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/bench/internal/harness"
	"github.com/ferry/ferry/config"
)

// kafkaBacklog is a setup that points job.Topic at a topic that Ferry has filled with
// the job's messages. Runs of one size share it, each as the new group job.Name.
func kafkaBacklog(partitions int) func(context.Context, *harness.Job) error {
	return func(ctx context.Context, job *harness.Job) (err error) {
		key := fmt.Sprint("kafka ", partitions, job.Messages)
		job.Topic, err = job.Shared(key, func(fixture *harness.Job) error {
			if err := kafkaTopic(ctx, fixture, partitions); err != nil {
				return err
			}
			return prefill(ctx, config.Config{Broker: kafkaURL()}, fixture)
		})
		if err == nil {
			job.Defer(func(context.Context) error { return removeFromKafka(job.Name) })
		}
		return err
	}
}

// kafkaTopic creates the empty topic job.Topic. It and the group job.Name are
// removed afterwards.
func kafkaTopic(ctx context.Context, job *harness.Job, partitions int) error {
	if err := need(kafkaVariable); err != nil {
		return err
	}
	job.Defer(func(context.Context) error { return removeFromKafka(job.Name) })
	return prefill(ctx, config.Config{
		Broker: kafkaURL(),
		Topics: map[string]config.Topic{job.Topic: {Partitions: partitions}},
	}, &harness.Job{})
}

// removeFromKafka deletes the topics and groups whose names begin with prefix.
func removeFromKafka(prefix string) error {
	client, err := sarama.NewClient(kafkaAddrs(), saramaConfig())
	if err != nil {
		return err
	}
	defer client.Close()
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return err
	}
	// A group that a killed child is still a member of cannot be deleted, and expires.
	_ = admin.DeleteConsumerGroup(prefix)
	_ = admin.DeleteConsumerGroup(prefix + ".retry")
	topics, err := client.Topics()
	for _, topic := range topics {
		if strings.HasPrefix(topic, prefix) {
			err = errors.Join(err, admin.DeleteTopic(topic))
		}
	}
	return err
}
