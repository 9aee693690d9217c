package main

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/bench/internal/harness"
)

// rabbitQueue has Ferry declare the exchange job.Topic and the quorum queue job.Name,
// so that every contestant has the same ones. They are removed afterwards.
func rabbitQueue(ctx context.Context, job *harness.Job) error {
	return declareAndFill(ctx, job, 0)
}

// rabbitBacklog is rabbitQueue, filled by Ferry with the job's messages.
func rabbitBacklog(ctx context.Context, job *harness.Job) error {
	return declareAndFill(ctx, job, job.Messages)
}

func declareAndFill(ctx context.Context, job *harness.Job, messages int) error {
	if err := need(rabbitVariable); err != nil {
		return err
	}
	job.Defer(func(context.Context) error { return removeFromRabbit(job) })
	return withFerry(ctx, ferryConfig(rabbitURL(), noStore, job, 0), func(client *ferry.Client) error {
		return publishAsync(ctx, client, job.Topic, 0, messages)
	})
}

func removeFromRabbit(job *harness.Job) error {
	admin, err := ferry.NewAdmin(ferryConfig(rabbitURL(), noStore, job, 0))
	if err != nil {
		return err
	}
	defer admin.Close()
	topology, err := admin.Topology()
	if err != nil {
		return err
	}
	return withChannel(func(channel *amqp.Channel) error {
		err := channel.ExchangeDelete(job.Topic, false, false)
		for _, resource := range topology.Resources {
			if resource.Kind == "queue" {
				_, deleteErr := channel.QueueDelete(resource.Name, false, false, false)
				err = errors.Join(err, deleteErr)
			}
		}
		return err
	})
}

// withChannel calls f with a channel on a connection of its own.
func withChannel(f func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(rabbitURL())
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(channel)
}
