package telemetry_test

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

func TestGlobalsThatAreSetLaterAreUsed(t *testing.T) {
	// A process can set them for the first time only once.
	if os.Getenv("TELEMETRY_CHILD") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "TELEMETRY_CHILD=1", "GORACE=atexit_sleep_ms=0")
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	withRig(t, config.Subscription{}, func(r *rig) {
		p, err := producer.New(r.cfg, r.broker, producer.Options{})
		r.must(err)
		c, err := consumer.New(r.cfg, r.broker, consumer.Options{Store: r.store})
		r.must(err)
		tenants := make(chan string, 2)
		r.must(c.Handle("billing", message.HandlerFunc(func(ctx context.Context, _ *message.Message) error {
			tenants <- baggage.FromContext(ctx).Member("tenant").Value()
			return nil
		})))
		r.run(c)
		bag, err := baggage.Parse("tenant=acme")
		r.must(err)
		ctx := baggage.ContextWithBaggage(r.Context(), bag)
		r.must(p.Publish(ctx, order("before")))
		pass(time.Second)

		otel.SetTracerProvider(r.tracers)
		otel.SetMeterProvider(r.meters)
		otel.SetTextMapPropagator(propagation.Baggage{})
		r.must(p.Publish(ctx, order("after")))
		pass(time.Second)
		r.wantSpans("send1", "process1 < send1 ~ send1")
		r.want(map[string]string{"ferry.consumer.outcomes ferry.outcome=done": "2", "messaging.client.consumed.messages": "1"})
		if before, after := <-tenants, <-tenants; before != "" || after != "acme" {
			r.Errorf("the baggage was %q, and then %q", before, after)
		}
	})
}
