package local_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/local"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

// Two brokers on one file share its messages, as two processes would.
func ExampleNew() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()
	cfg := config.Config{
		Broker:        "local://" + filepath.Join(dir, "broker.db"),
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}

	shop, err := local.New(cfg, local.Options{})
	if err != nil {
		panic(err)
	}
	defer shop.Close(ctx)
	if err := shop.Provision(ctx); err != nil {
		panic(err)
	}
	out := []adapters.Outgoing{{Message: message.Message{ID: "order-1", Topic: "orders"}}}
	shop.Send(ctx, out)
	if err := out[0].Err; err != nil {
		panic(err)
	}

	billing, err := local.New(cfg, local.Options{})
	if err != nil {
		panic(err)
	}
	defer billing.Close(ctx)
	source, err := billing.Subscribe(ctx, "billing")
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
