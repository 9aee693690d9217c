package rabbitmq_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/adapters/rabbitmq"
	"github.com/ferry/ferry/config"
)

// What a config needs of the server is known without a connection.
func ExampleBroker_Topology() {
	cfg := config.Config{
		Broker:        "amqp://localhost/",
		Idempotency:   config.Idempotency{Store: "postgres://localhost/billing"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	broker, err := rabbitmq.New(cfg, rabbitmq.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	for _, r := range broker.Topology().Resources {
		fmt.Println(r.Kind, r.Name)
	}
	// Output:
	// exchange orders
	// queue billing.dlq
	// queue billing.replay
	// queue billing
	// binding orders -> billing (#)
	// queue billing.retry.1s
	// queue billing.retry.10s
	// queue billing.retry.1m
	// queue billing.retry.10m
	// queue billing.retry.1h
}

// What RabbitMQ cannot honour is named before any connection, with the way out.
func ExampleBroker_Check() {
	cfg := config.Config{
		Broker:        "amqp://localhost/",
		Idempotency:   config.Idempotency{Store: "postgres://localhost/billing"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}, Timeout: time.Hour}},
	}
	broker, err := rabbitmq.New(cfg, rabbitmq.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	fmt.Println(broker.Check())
	// Output:
	// subscriptions.billing.timeout: one attempt keeps a message unacked for 1h0m0s, and an ack timeout of 30m0s leaves room for 28m0s: shorten it, or raise consumer_timeout on the server and rabbitmq.ack_timeout with it
}
