package config

// SQS is the top-level sqs block.
type SQS struct{}

// SQSTopic is a topic's sqs block.
type SQSTopic struct{}

// SQSSubscription is a subscription's sqs block.
type SQSSubscription struct{}
