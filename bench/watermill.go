package main

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/bench/internal/harness"
)

// watermillKafka reads the subscriber's channel itself, which spares it the router.
// Watermill hands out a partition's next message only after the last one's ack.
func watermillKafka(cfg *sarama.Config, goroutines int) consumer {
	return func(ctx context.Context, job *harness.Job, handle func([]byte)) error {
		subscriber, err := wkafka.NewSubscriber(wkafka.SubscriberConfig{
			Brokers: kafkaAddrs(), ConsumerGroup: job.Name,
			Unmarshaler: wkafka.DefaultMarshaler{}, OverwriteSaramaConfig: cfg,
		}, watermill.NopLogger{})
		if err != nil {
			return err
		}
		return watermillConsume(ctx, subscriber, job.Topic, 1, goroutines, handle)
	}
}

// watermillRabbit subscribes many times, since each subscription is a channel that
// runs one message at a time.
func watermillRabbit(subscriptions, prefetch int) consumer {
	return func(ctx context.Context, job *harness.Job, handle func([]byte)) error {
		cfg := watermillAMQPConfig()
		cfg.Consume.Qos.PrefetchCount = prefetch
		subscriber, err := wamqp.NewSubscriber(cfg, watermill.NopLogger{})
		if err != nil {
			return err
		}
		return watermillConsume(ctx, subscriber, job.Name, subscriptions, 1, handle)
	}
}

// watermillConsume handles nothing until it has every subscription, so that making
// them is off the clock.
func watermillConsume(ctx context.Context, s message.Subscriber, topic string, subscriptions, goroutines int, handle func([]byte)) error {
	var channels []<-chan *message.Message
	for range subscriptions {
		messages, err := s.Subscribe(ctx, topic)
		if err != nil {
			return errors.Join(err, s.Close())
		}
		channels = append(channels, messages)
	}
	var running sync.WaitGroup
	for _, messages := range channels {
		for range goroutines {
			running.Go(func() {
				for m := range messages {
					handle(m.Payload)
					m.Ack()
				}
			})
		}
	}
	running.Wait()
	return s.Close()
}

func watermillAMQPConfig() wamqp.Config {
	cfg := wamqp.NewDurableQueueConfig(rabbitURL())
	cfg.TopologyBuilder = declared{}
	return cfg
}

// declared is a topology that the setup has made already.
type declared struct{}

func (declared) ExchangeDeclare(*amqp.Channel, string, wamqp.Config) error { return nil }
func (declared) BuildTopology(*amqp.Channel, wamqp.BuildTopologyParams, wamqp.Config, watermill.LoggerAdapter) error {
	return nil
}

// watermillKafkaPublisher needs many goroutines, since each waits for every message.
func watermillKafkaPublisher(cfg *sarama.Config, goroutines int) publisher {
	return func(_ context.Context, job *harness.Job, use func(sender) error) error {
		p, err := wkafka.NewPublisher(wkafka.PublisherConfig{
			Brokers: kafkaAddrs(), OverwriteSaramaConfig: cfg,
			Marshaler: wkafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
				return m.Metadata.Get(keyHeader), nil
			}),
		}, watermill.NopLogger{})
		if err != nil {
			return err
		}
		return errors.Join(use(watermillSender(p, job.Topic, goroutines, 1)), p.Close())
	}
}

// watermillRabbitPublisher commits a transaction for each batch. That is as durable
// as Watermill's confirms, which it waits for one at a time, and faster.
func watermillRabbitPublisher(channels, batch int) publisher {
	return func(_ context.Context, job *harness.Job, use func(sender) error) error {
		cfg := watermillAMQPConfig()
		cfg.Exchange.GenerateName = func(topic string) string { return topic }
		cfg.Publish = wamqp.PublishConfig{
			GenerateRoutingKey: func(string) string { return messageType },
			Mandatory:          true, ChannelPoolSize: channels, Transactional: true,
		}
		p, err := wamqp.NewPublisher(cfg, watermill.NopLogger{})
		if err != nil {
			return err
		}
		return errors.Join(use(watermillSender(p, job.Topic, channels, batch)), p.Close())
	}
}

func watermillSender(p message.Publisher, topic string, goroutines, size int) sender {
	return batched(goroutines, size, func(first, end int) error {
		batch := make([]*message.Message, 0, end-first)
		for seq := first; seq < end; seq++ {
			m := message.NewMessage(watermill.NewUUID(), harness.Body(seq))
			m.Metadata.Set(keyHeader, string(harness.Key(seq)))
			batch = append(batch, m)
		}
		return p.Publish(topic, batch...)
	})
}
