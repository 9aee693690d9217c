package sqs_test

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/ferry/ferry/adapters/sqs"
	"github.com/ferry/ferry/config"
)

// What a config needs of AWS is known without a request.
func ExampleBroker_Topology() {
	cfg := config.Config{
		Broker:        "sqs://eu-west-1?fanout=sns&endpoint=http://127.0.0.1:9324",
		Idempotency:   config.Idempotency{Store: "postgres://localhost/billing"},
		Subscriptions: map[string]config.Subscription{"billing": {Topics: []string{"orders"}}},
	}
	broker, err := sqs.New(cfg, sqs.Options{Configure: func(c *aws.Config) {
		c.Credentials = credentials.NewStaticCredentialsProvider("dummy", "dummy", "") // for an emulator
	}})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	for _, r := range broker.Topology().Resources {
		fmt.Println(r.Kind, r.Name)
	}
	// Output:
	// sns_topic orders
	// queue billing-replay
	// queue billing-dlq
	// queue billing_orders
	// sns_subscription orders -> billing_orders
}

// What SQS cannot honour is named before any request, with the way out. Without
// fanout=sns a topic is a queue, which serves one group.
func ExampleBroker_Check() {
	cfg := config.Config{
		Broker:      "sqs://eu-west-1?endpoint=http://127.0.0.1:9324",
		Idempotency: config.Idempotency{Store: "postgres://localhost/billing"},
		Subscriptions: map[string]config.Subscription{
			"audit":   {Topics: []string{"orders"}},
			"billing": {Topics: []string{"orders"}},
		},
	}
	broker, err := sqs.New(cfg, sqs.Options{Configure: func(c *aws.Config) {
		c.Credentials = credentials.NewStaticCredentialsProvider("dummy", "dummy", "") // for an emulator
	}})
	if err != nil {
		panic(err)
	}
	defer broker.Close(context.Background())

	fmt.Println(broker.Check())
	// Output:
	// subscriptions.billing.topics: queue orders belongs to the group "audit", and a second group would take messages from it: with fanout=sns in the broker's URL, each group gets its own queue
}
