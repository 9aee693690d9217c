package telemetry_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

// A sink confirms every send, and allocates nothing.
type sink struct{ *memory.Broker }

func (sink) Send(context.Context, []adapters.Outgoing) {}

// The limits are what the same paths allocate with the calls to this package taken out.
func TestWithoutAProviderNothingMoreIsAllocated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 100
		cfg := config.Config{
			Broker: "memory://", Idempotency: config.Idempotency{Store: "none"},
			Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}, Concurrency: 1}},
		}
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		b, err := memory.New(cfg, memory.Options{})
		must(err)
		must(b.Provision(t.Context()))
		p, err := producer.New(cfg, sink{b}, producer.Options{})
		must(err)
		c, err := consumer.New(cfg, b, consumer.Options{})
		must(err)
		must(c.Handle("billing", message.HandlerFunc(func(context.Context, *message.Message) error { return nil })))
		go func() { _ = c.Run(t.Context()) }() // the count below shows that it ran
		defer c.Close()

		msgs, batch := make([]*message.Message, n), make([]adapters.Outgoing, n)
		for i := range n {
			msgs[i] = &message.Message{ID: "a", Topic: "orders"}
			batch[i].Message = *msgs[i]
		}
		publish := testing.AllocsPerRun(20, func() { must(p.Publish(t.Context(), msgs...)) })
		consume := testing.AllocsPerRun(20, func() {
			b.Send(t.Context(), batch)
			synctest.Wait()
		})
		must(p.Close(t.Context()))
		t.Log(publish, consume)
		if done := c.Stats("billing").Done; int(publish/n) > 0 || int(consume/n) > 7 || done != 21*n {
			t.Errorf("%v allocations to publish %d messages, and %v to consume them; %d are done", publish, n, consume, done)
		}
	})
}
