package ferry_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/producer"
)

func TestOptionsReachTheHandlerAndCloseEndsTheClient(t *testing.T) {
	var calls []string
	named := func(name string) ferry.Middleware {
		return func(next ferry.Handler) ferry.Handler {
			return ferry.HandlerFunc(func(ctx context.Context, m *ferry.Message) error {
				calls = append(calls, name)
				return next.Handle(ctx, m)
			})
		}
	}
	client, err := ferry.New(t.Context(), config.Config{
		Broker:        "memory://",
		Idempotency:   config.Idempotency{Store: "none"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}, ferry.WithMiddleware(named("outer")), ferry.WithMiddleware(named("inner")))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	h := ferry.HandlerFunc(func(ctx context.Context, _ *ferry.Message) error {
		calls = append(calls, idempotency.Key(ctx))
		stop()
		return nil
	})
	m := &ferry.Message{Topic: "orders", Body: []byte("body")}
	err = errors.Join(
		client.Handle("billing", h, ferry.WithKey(func(m *ferry.Message) string { return string(m.Body) })),
		client.Publish(ctx, m), client.Run(ctx), client.Close(), client.Close())
	if err != nil || !slices.Equal(calls, []string{"outer", "inner", "body"}) {
		t.Errorf("got %v, %v", calls, err)
	}
	if err := client.Publish(t.Context(), m); !errors.Is(err, producer.ErrRefused) {
		t.Errorf("publishing after Close gave %v", err)
	}
}
