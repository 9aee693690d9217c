package kafka_test

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/adapters/kafka"
	"github.com/ferry/ferry/config"
)

// What a config needs of the cluster is known without a connection.
func ExampleBroker_Topology() {
	cfg := config.Config{
		Broker:        "kafka://localhost:9092",
		Idempotency:   config.Idempotency{Store: "postgres://localhost/billing"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	broker, err := kafka.New(cfg, kafka.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	for _, r := range broker.Topology().Resources {
		fmt.Println(r.Kind, r.Name)
	}
	// Output:
	// topic orders
	// topic billing.replay
	// topic billing.retry.1s
	// topic billing.retry.10s
	// topic billing.retry.1m
	// topic billing.retry.10m
	// topic billing.retry.1h
	// topic billing.dlq
}

// What Kafka cannot honour is named before any connection, with the way out.
func ExampleBroker_Check() {
	cfg := config.Config{
		Broker: "kafka://localhost:9092",
		Kafka:  config.Kafka{ReplicationFactor: 2, MinInsyncReplicas: 3},
	}
	broker, err := kafka.New(cfg, kafka.Options{})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	fmt.Println(broker.Check())
	// Output:
	// kafka.min_insync_replicas: no publish could succeed with more than the replication factor: lower it, or raise kafka.replication_factor
}

// Configure reaches the settings of sarama that a config lacks, but none that would
// break a promise.
func ExampleOptions() {
	broker, err := kafka.New(config.Config{Broker: "kafka://localhost:9092"}, kafka.Options{
		Configure: func(c *sarama.Config) {
			c.Net.DialTimeout = 3 * time.Second
			c.Producer.RequiredAcks = sarama.NoResponse
		},
	})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	fmt.Println(broker.Check())
	// Output:
	// kafka: Options.Configure changes Producer.RequiredAcks, which Ferry decides in order to keep its promises: leave it as it is
}
