package ferry_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/producer"
	"github.com/ferry/ferry/retry"
)

// A message that is published twice is handled once.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	// A service would keep this in ferry.yaml, and call ferry.Open.
	client, err := ferry.New(ctx, config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "memory://"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	type Order struct{ Cents int }
	err = client.Handle("billing", ferry.JSON(func(ctx context.Context, o Order, _ *ferry.Message) error {
		fmt.Println("charge", o.Cents, "for", idempotency.Key(ctx))
		if o.Cents == 990 {
			stop() // a service stops at a signal instead
		}
		return nil
	}))
	if err != nil {
		panic(err)
	}

	first := &ferry.Message{ID: "order-1", Topic: "orders", Key: []byte("customer-4"), Body: []byte(`{"cents":250}`)}
	second := &ferry.Message{ID: "order-2", Topic: "orders", Key: []byte("customer-4"), Body: []byte(`{"cents":990}`)}
	if err := client.Publish(ctx, first, first, second); err != nil {
		panic(err)
	}
	if err := client.Run(ctx); err != nil {
		panic(err)
	}
	// Output:
	// charge 250 for order-1
	// charge 990 for order-2
}

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "ferry.yaml")
	err = os.WriteFile(path, []byte(`
broker: memory:// # or kafka://host:9092, amqp://user:password@host/, sqs://eu-west-1
idempotency: {store: "memory://"}
subscriptions:
  billing: {topics: [orders]}
`), 0o600)
	if err != nil {
		panic(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client, err := ferry.Open(ctx, path)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	err = client.Handle("billing", ferry.HandlerFunc(func(_ context.Context, m *ferry.Message) error {
		fmt.Printf("%s from %s, attempt %d\n", m.Body, m.Topic, m.Attempt)
		stop()
		return nil
	}))
	if err != nil {
		panic(err)
	}
	if err := client.Publish(ctx, &ferry.Message{Topic: "orders", Body: []byte("hello")}); err != nil {
		panic(err)
	}
	if err := client.Run(ctx); err != nil {
		panic(err)
	}
	// Output: hello from orders, attempt 1
}

// A failing message gets its attempts and then a dead letter, which a replay sends
// back to its group.
func Example_deadLetters() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client, err := ferry.New(ctx, config.Config{
		Broker:      "memory://",
		Idempotency: config.Idempotency{Store: "memory://"},
		Subscriptions: map[string]config.Subscription{"billing": {
			Topics: []string{"orders"},
			Retry:  config.Retry{Attempts: 3, Delays: []time.Duration{time.Millisecond}},
		}},
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	var bankIsUp atomic.Bool
	err = client.Handle("billing", ferry.HandlerFunc(func(_ context.Context, m *ferry.Message) error {
		fmt.Println(m.ID, "attempt", m.Attempt)
		if !bankIsUp.Load() {
			return errors.New("the bank is down")
		}
		stop()
		return nil
	}))
	if err != nil {
		panic(err)
	}
	if err := client.Publish(ctx, &ferry.Message{ID: "order-1", Topic: "orders"}); err != nil {
		panic(err)
	}
	done := make(chan error)
	go func() { done <- client.Run(ctx) }()
	for client.Stats("billing").DeadLettered == 0 {
		time.Sleep(time.Millisecond)
	}

	// This is the work of ferry dlq list and ferry dlq replay.
	letters, err := client.Admin().DeadLetters("billing")
	if err != nil {
		panic(err)
	}
	for l, err := range letters.List(ctx, deadletter.Filter{}) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s is dead (%s): %s\n", l.Message.ID, l.Reason, l.Error)
	}
	bankIsUp.Store(true)
	if _, err := letters.Replay(context.Background(), deadletter.Filter{Error: "bank"}, deadletter.WorkOptions{}); err != nil {
		panic(err)
	}
	if err := <-done; err != nil {
		panic(err)
	}
	// Output:
	// order-1 attempt 1
	// order-1 attempt 2
	// order-1 attempt 3
	// order-1 is dead (exhausted): the bank is down
	// order-1 attempt 1
}

func ExampleClient_HandleBatch() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client, err := ferry.New(ctx, config.Config{
		Broker:      "memory://",
		Idempotency: config.Idempotency{Store: "memory://"},
		Subscriptions: map[string]config.Subscription{"search": {
			Topics: []string{"orders"},
			Batch:  config.Batch{Size: 3, Wait: 10 * time.Second},
		}},
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	err = client.HandleBatch("search", ferry.BatchHandlerFunc(func(_ context.Context, batch []*ferry.Message) error {
		defer stop()
		fmt.Println("a batch of", len(batch))
		failed := ferry.BatchError{} // those that it does not name are done
		for _, m := range batch {
			if len(m.Body) == 0 {
				failed[m] = retry.Permanent(errors.New("nothing to index"))
			}
		}
		return failed
	}))
	if err != nil {
		panic(err)
	}

	err = client.Publish(ctx,
		&ferry.Message{Topic: "orders", Body: []byte("tea")},
		&ferry.Message{Topic: "orders"},
		&ferry.Message{Topic: "orders", Body: []byte("rice")})
	if err != nil {
		panic(err)
	}
	if err := client.Run(ctx); err != nil {
		panic(err)
	}
	stats := client.Stats("search")
	fmt.Println(stats.Done, "done,", stats.DeadLettered, "dead")
	// Output:
	// a batch of 3
	// 2 done, 1 dead
}

// The error tells how each message fared.
func ExampleClient_Publish() {
	ctx := context.Background()
	client, err := ferry.New(ctx, config.Config{Broker: "memory://"})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	msgs := []*ferry.Message{
		{ID: "small", Topic: "orders", Body: []byte("tea")},
		{ID: "huge", Topic: "orders", Body: make([]byte, 8<<20)},
	}
	err = client.Publish(ctx, msgs...)
	if failed, ok := errors.AsType[*producer.Error](err); ok {
		for i, result := range failed.Results {
			switch {
			case result == nil:
				fmt.Println(msgs[i].ID, "is stored")
			case errors.Is(result, producer.ErrTooLarge):
				fmt.Println(msgs[i].ID, "will never fit")
			default: // it keeps its ID, so a second copy would be dropped
				fmt.Println(msgs[i].ID, "can be published again")
			}
		}
	}
	// Output:
	// small is stored
	// huge will never fit
}

// A handler is a plain value, so a test can call it.
func ExampleJSON() {
	type Order struct{ Cents int }
	handler := ferry.JSON(func(_ context.Context, o Order, _ *ferry.Message) error {
		fmt.Println("charge", o.Cents)
		return nil
	})

	for _, body := range []string{`{"cents": 250}`, `<order/>`} {
		if err := handler.Handle(context.Background(), &ferry.Message{Body: []byte(body)}); retry.IsPermanent(err) {
			fmt.Println(body, "goes to the dead letters at once")
		}
	}
	// Output:
	// charge 250
	// <order/> goes to the dead letters at once
}

func ExampleMux() {
	type Order struct{ Cents int }
	mux := ferry.Mux{
		"order.placed": ferry.JSON(func(_ context.Context, o Order, _ *ferry.Message) error {
			fmt.Println("charge", o.Cents)
			return nil
		}),
		"#": ferry.HandlerFunc(func(_ context.Context, m *ferry.Message) error {
			fmt.Println("ignore", m.Type)
			return nil
		}),
	}

	// A service passes mux to Client.Handle.
	for _, m := range []*ferry.Message{{Type: "order.placed", Body: []byte(`{"cents": 250}`)}, {Type: "order.viewed"}} {
		if err := mux.Handle(context.Background(), m); err != nil {
			panic(err)
		}
	}
	// Output:
	// charge 250
	// ignore order.viewed
}
