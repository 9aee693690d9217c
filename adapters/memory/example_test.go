package memory_test

import (
	"context"
	"fmt"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

// With Share, a second broker finds what the first one left, as after a restart.
func ExampleNew() {
	ctx := context.Background()
	cfg := config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	first, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	if err := first.Provision(ctx); err != nil {
		panic(err)
	}
	out := []adapters.Outgoing{{Message: message.Message{ID: "order-1", Topic: "orders"}}}
	first.Send(ctx, out)
	if err := out[0].Err; err != nil {
		panic(err)
	}
	if err := first.Close(ctx); err != nil {
		panic(err)
	}

	restarted, err := memory.New(cfg, memory.Options{Share: first})
	if err != nil {
		panic(err)
	}
	defer restarted.Close(ctx)
	source, err := restarted.Subscribe(ctx, "billing")
	if err != nil {
		panic(err)
	}
	defer source.Close(ctx)
	in := make([]adapters.Delivery, 1)
	if _, err := source.Receive(ctx, in, 1<<20); err != nil {
		panic(err)
	}
	fmt.Println("received", in[0].Message.ID)
	// Output: received order-1
}
