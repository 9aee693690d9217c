package adapters_test

import (
	"context"
	"fmt"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

// These are the calls that packages producer and consumer make on any broker.
func ExampleBroker() {
	ctx := context.Background()
	cfg := config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	var broker adapters.Broker
	broker, err := memory.New(cfg, memory.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(ctx)
	if p, ok := broker.(adapters.Provisioner); ok {
		if err := p.Provision(ctx); err != nil {
			panic(err)
		}
	}

	out := []adapters.Outgoing{{Message: message.Message{ID: "order-1", Topic: "orders"}}}
	broker.Send(ctx, out)
	if err := out[0].Err; err != nil {
		panic(err)
	}

	source, err := broker.Subscribe(ctx, "billing")
	if err != nil {
		panic(err)
	}
	defer source.Close(ctx)
	in := make([]adapters.Delivery, 1)
	if _, err := source.Receive(ctx, in, 1<<20); err != nil {
		panic(err)
	}
	fmt.Println("received", in[0].Message.ID, "from", in[0].Message.Topic)
	if err := source.Ack(ctx, []adapters.Receipt{in[0].Receipt}); err != nil {
		panic(err)
	}
	// Output: received order-1 from orders
}

// An adapter tells of a rebalance through the lease in its receipts.
func ExampleLease() {
	var partition adapters.Lease
	partition.Watch(func() { fmt.Println("recalled:", partition.Recalled(), "lost:", partition.Lost()) })

	partition.Recall() // running handlers may still finish
	partition.Lose()   // they are cancelled
	// Output:
	// recalled: true lost: false
	// recalled: true lost: true
}
