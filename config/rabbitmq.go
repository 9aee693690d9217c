package config

// RabbitMQ is the top-level rabbitmq block.
type RabbitMQ struct {
	TLS TLS `yaml:"tls"`
}

// RabbitMQTopic is a topic's rabbitmq block.
type RabbitMQTopic struct{}

// RabbitMQSubscription is a subscription's rabbitmq block.
type RabbitMQSubscription struct{}
