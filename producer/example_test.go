package producer_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

func ExampleProducer_Publish() {
	ctx := context.Background()
	cfg := config.Config{Broker: "memory://"}
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())
	if err := broker.Provision(ctx); err != nil {
		panic(err)
	}
	p, err := producer.New(cfg, broker, producer.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close(context.Background())

	m := &message.Message{Topic: "orders", Key: []byte("customer-4"), Body: []byte("tea")}
	if err := p.Publish(ctx, m); err != nil {
		panic(err)
	}
	fmt.Println("stored, with an ID:", m.ID != "")

	err = p.Publish(ctx, &message.Message{Topic: "orders", Headers: message.Headers{{Key: "ferry-id"}}})
	fmt.Println("refused:", errors.Is(err, producer.ErrRefused))
	fmt.Println(err)
	// Output:
	// stored, with an ID: true
	// refused: true
	// publish: not sent: header "ferry-id": names that begin with ferry- are reserved: rename it
}

func ExampleProducer_PublishAsync() {
	ctx := context.Background()
	cfg := config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())
	if err := broker.Provision(ctx); err != nil {
		panic(err)
	}
	p, err := producer.New(cfg, broker, producer.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close(context.Background())

	for i := range 100 {
		if _, err := p.PublishAsync(ctx, &message.Message{Topic: "orders", Body: fmt.Append(nil, "order ", i)}); err != nil {
			panic(err)
		}
	}
	// They are safe only once this returns nil.
	if err := p.Flush(ctx); err != nil {
		panic(err)
	}

	waiting, err := broker.TopicBacklog(ctx, "orders", "billing")
	if err != nil {
		panic(err)
	}
	fmt.Println(waiting, "messages wait for billing")
	// Output: 100 messages wait for billing
}
