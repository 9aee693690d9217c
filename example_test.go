package ferry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
)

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
		log.Print(err)
		return
	}
	defer client.Close()

	type Order struct{ Cents int }
	err = client.Handle("billing", ferry.JSON(func(ctx context.Context, o Order, _ *ferry.Message) error {
		fmt.Println("charge", o.Cents, "for", idempotency.Key(ctx))
		if o.Cents == 990 {
			stop()
		}
		return nil
	}))
	if err != nil {
		log.Print(err)
		return
	}

	first := &ferry.Message{ID: "order-1", Topic: "orders", Key: []byte("customer-4"), Body: []byte(`{"cents":250}`)}
	second := &ferry.Message{ID: "order-2", Topic: "orders", Key: []byte("customer-4"), Body: []byte(`{"cents":990}`)}
	fmt.Println("publish:", client.Publish(ctx, first, first, second))
	fmt.Println("run:", client.Run(ctx))
	// Output:
	// publish: <nil>
	// charge 250 for order-1
	// charge 990 for order-2
	// run: <nil>
}
