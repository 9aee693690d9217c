package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	dedupe "github.com/ferry/ferry/idempotency/memory"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
	"github.com/ferry/ferry/retry"
)

// A consumer that is composed by hand links one adapter alone. Any other would do in
// place of memory.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cfg := config.Config{
		Broker:      "memory://",
		Idempotency: config.Idempotency{Store: "memory://"},
		Subscriptions: map[string]config.Subscription{"billing": {
			Topics: []string{"orders"},
			Retry:  config.Retry{Delays: []time.Duration{time.Millisecond}},
		}},
	}
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())
	if err := broker.Provision(ctx); err != nil {
		panic(err)
	}
	store := dedupe.New()
	defer store.Close()

	c, err := consumer.New(cfg, broker, consumer.Options{Store: store})
	if err != nil {
		panic(err)
	}
	defer c.Close()
	err = c.Handle("billing", message.HandlerFunc(func(_ context.Context, m *message.Message) error {
		fmt.Println(m.ID, "attempt", m.Attempt)
		if m.Attempt == 1 {
			return errors.New("the bank is down")
		}
		stop()
		return nil
	}))
	if err != nil {
		panic(err)
	}

	p, err := producer.New(cfg, broker, producer.Options{})
	if err != nil {
		panic(err)
	}
	defer p.Close(context.Background())
	if err := p.Publish(ctx, &message.Message{ID: "order-1", Topic: "orders"}); err != nil {
		panic(err)
	}

	if err := c.Run(ctx); err != nil {
		panic(err)
	}
	stats := c.Stats("billing")
	fmt.Println(stats.Retried, "retried,", stats.Done, "done")
	// Output:
	// order-1 attempt 1
	// order-1 attempt 2
	// 1 retried, 1 done
}

// Any function from bytes to a value will do, such as one that calls proto.Unmarshal.
func ExampleDecode() {
	decode := func(body []byte) (int, error) { return strconv.Atoi(string(body)) }
	handler := consumer.Decode(decode, func(_ context.Context, cents int, _ *message.Message) error {
		fmt.Println("charge", cents)
		return nil
	})

	for _, body := range []string{"250", "plenty"} {
		if err := handler.Handle(context.Background(), &message.Message{Body: []byte(body)}); retry.IsPermanent(err) {
			fmt.Println(body, "goes to the dead letters at once")
		}
	}
	// Output:
	// charge 250
	// plenty goes to the dead letters at once
}
