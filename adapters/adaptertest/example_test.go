package adaptertest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/adaptertest"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

// newServer returns a function whose adapters all reach one broker. For a real one it
// would only call the adapter's New, since the config has the server's URL.
func newServer() func(config.Config) adapters.Broker {
	server, err := memory.New(config.Config{Broker: "memory://"}, memory.Options{})
	if err != nil {
		panic(err)
	}
	return func(cfg config.Config) adapters.Broker {
		broker, err := memory.New(cfg, memory.Options{Share: server})
		if err != nil {
			panic(err)
		}
		return broker
	}
}

// Run needs a test's *testing.T, so this is compiled but not run.
func ExampleRun() {
	_ = func(t *testing.T) { // func TestConformance
		connect := newServer()
		adaptertest.Run(t, adaptertest.Harness{
			URL: "memory://",
			New: func(_ *testing.T, cfg config.Config) adapters.Broker { return connect(cfg) },
		})
	}
}

// The suite makes many adapters. This is what it expects of a harness's New, by hand:
// what one of them sends, another receives.
func ExampleHarness() {
	ctx := context.Background()
	cfg := config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	connect := newServer()
	sender, receiver := connect(cfg), connect(cfg)
	defer sender.Close(ctx)
	defer receiver.Close(ctx)
	if p, ok := sender.(adapters.Provisioner); ok {
		if err := p.Provision(ctx); err != nil {
			panic(err)
		}
	}

	out := []adapters.Outgoing{{Message: message.Message{ID: "order-1", Topic: "orders"}}}
	sender.Send(ctx, out)
	if err := out[0].Err; err != nil {
		panic(err)
	}
	source, err := receiver.Subscribe(ctx, "billing")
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
