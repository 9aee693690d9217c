package config

// Kafka is the top-level kafka block.
type Kafka struct {
	TLS TLS `yaml:"tls"`
}

// KafkaTopic is a topic's kafka block.
type KafkaTopic struct{}

// KafkaSubscription is a subscription's kafka block.
type KafkaSubscription struct{}
