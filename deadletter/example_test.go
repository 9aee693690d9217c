package deadletter_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
	"github.com/ferry/ferry/retry"
)

func Example() {
	ctx := context.Background()
	letters := threeDeadOrders() // in a service, client.Admin().DeadLetters("billing")

	groups, err := letters.Summary(ctx, deadletter.Filter{}, deadletter.WorkOptions{})
	if err != nil {
		panic(err)
	}
	for _, g := range groups {
		fmt.Println(g.Count, g.Reason, g.Error)
	}

	result, err := letters.Replay(ctx, deadletter.Filter{Error: "timed out"}, deadletter.WorkOptions{})
	if err != nil {
		panic(err)
	}
	fmt.Println("replayed", result.Done, "of", result.Read)

	for l, err := range letters.List(ctx, deadletter.Filter{}) {
		if err != nil {
			panic(err)
		}
		fmt.Println("left:", l.Message.ID, "after attempt", l.Attempts)
	}
	// Output:
	// 2 exhausted the bank timed out on order #
	// 1 permanent the card is cancelled
	// replayed 2 of 3
	// left: 3 after attempt 1
}

// threeDeadOrders runs a handler that fails, and returns its dead letters.
func threeDeadOrders() *deadletter.Queue {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cfg := config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}, Retry: config.Retry{Attempts: 1}}},
	}
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	if err := broker.Provision(ctx); err != nil {
		panic(err)
	}
	p, err := producer.New(cfg, broker, producer.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close(context.Background())
	for _, id := range []string{"1", "2", "3"} {
		if err := p.Publish(ctx, &message.Message{ID: id, Topic: "orders", Key: []byte("customer-4")}); err != nil {
			panic(err)
		}
	}

	c, err := consumer.New(cfg, broker, consumer.Options{})
	if err != nil {
		panic(err)
	}
	defer c.Close()
	err = c.Handle("billing", message.HandlerFunc(func(_ context.Context, m *message.Message) error {
		if m.ID != "3" {
			return fmt.Errorf("the bank timed out on order %s", m.ID)
		}
		stop()
		return retry.Permanent(errors.New("the card is cancelled"))
	}))
	if err != nil {
		panic(err)
	}
	if err := c.Run(ctx); err != nil {
		panic(err)
	}

	letters, err := deadletter.NewQueue(cfg, broker, "billing", deadletter.Options{})
	if err != nil {
		panic(err)
	}
	return letters
}
