package main

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/kafkapubsub"
	"gocloud.dev/pubsub/rabbitpubsub"

	"github.com/ferry/ferry/bench/internal/harness"
)

func cdkKafka(cfg *sarama.Config, goroutines int) consumer {
	return func(ctx context.Context, job *harness.Job, handle func([]byte)) error {
		s, err := kafkapubsub.OpenSubscription(kafkaAddrs(), cfg, job.Name, []string{job.Topic}, nil)
		if err != nil {
			return err
		}
		return cdkConsume(ctx, s, goroutines, handle)
	}
}

func cdkRabbit(prefetch, goroutines int) consumer {
	return func(ctx context.Context, job *harness.Job, handle func([]byte)) error {
		conn, err := amqp.Dial(rabbitURL())
		if err != nil {
			return err
		}
		defer conn.Close()
		s := rabbitpubsub.OpenSubscription(conn, job.Name, &rabbitpubsub.SubscriptionOptions{PrefetchCount: &prefetch})
		return cdkConsume(ctx, s, goroutines, handle)
	}
}

// cdkConsume calls Receive from one goroutine: with many, every batch wakes them all.
// With one goroutine for the handler too, it is a plain loop.
func cdkConsume(ctx context.Context, s *pubsub.Subscription, goroutines int, handle func([]byte)) error {
	process := func(m *pubsub.Message) {
		handle(m.Body)
		m.Ack()
	}
	dispatch, work := process, make(chan *pubsub.Message, goroutines)
	var running sync.WaitGroup
	if goroutines > 1 {
		dispatch = func(m *pubsub.Message) { work <- m }
		for range goroutines {
			running.Go(func() {
				for m := range work {
					process(m)
				}
			})
		}
	}
	m, err := s.Receive(ctx)
	for ; err == nil; m, err = s.Receive(ctx) {
		dispatch(m)
	}
	close(work)
	running.Wait()
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, s.Shutdown(context.WithoutCancel(ctx)))
}

func cdkKafkaPublisher(cfg *sarama.Config, goroutines int) publisher {
	return func(ctx context.Context, job *harness.Job, use func(sender) error) error {
		options := &kafkapubsub.TopicOptions{KeyName: keyHeader}
		topic, err := kafkapubsub.OpenTopic(kafkaAddrs(), cfg, job.Topic, options)
		if err != nil {
			return err
		}
		return errors.Join(use(cdkSender(ctx, goroutines, nil, topic)), topic.Shutdown(ctx))
	}
}

// cdkRabbitPublisher opens several topics, since each has one batch in flight.
func cdkRabbitPublisher(goroutines, channels int) publisher {
	persistent := func(as func(any) bool) error {
		var p *amqp.Publishing
		if !as(&p) {
			return errors.New("rabbitpubsub did not expose the message, to make it persistent")
		}
		p.DeliveryMode = amqp.Persistent
		return nil
	}
	return func(ctx context.Context, job *harness.Job, use func(sender) error) error {
		conn, err := amqp.Dial(rabbitURL())
		if err != nil {
			return err
		}
		defer conn.Close()
		var topics []*pubsub.Topic
		for range channels {
			topics = append(topics, rabbitpubsub.OpenTopic(conn, job.Topic, nil))
		}
		err = use(cdkSender(ctx, goroutines, persistent, topics...))
		for _, topic := range topics {
			err = errors.Join(err, topic.Shutdown(ctx))
		}
		return err
	}
}

func cdkSender(ctx context.Context, goroutines int, before func(func(any) bool) error, topics ...*pubsub.Topic) sender {
	return batched(goroutines, 1, func(seq, _ int) error {
		return topics[seq%len(topics)].Send(ctx, &pubsub.Message{
			Body: harness.Body(seq), Metadata: map[string]string{keyHeader: string(harness.Key(seq))}, BeforeSend: before,
		})
	})
}
