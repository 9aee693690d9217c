package config

import "time"

// SQS is the top-level sqs block. The region, the endpoint and fan-out are in
// the broker's URL, and credentials come from the AWS SDK's usual places.
type SQS struct{}

// SQSTopic is a topic's sqs block. At most one field is set.
type SQSTopic struct {
	// Queue is the name or URL of an existing queue that is the topic, for one
	// group. Ferry never creates or changes it.
	Queue string `yaml:"queue"`

	// ARN names an existing SNS topic, under fanout=sns. Ferry subscribes its
	// groups' queues to it, and never creates or changes it.
	ARN string `yaml:"arn"`
}

// SQSSubscription is a subscription's sqs block.
type SQSSubscription struct {
	// Queue is the name or URL of an existing queue from which the group reads
	// its one topic. Ferry never creates, subscribes or changes it.
	Queue string `yaml:"queue"`

	// Envelope is "sns" for a queue that SNS feeds without raw delivery. By
	// default a body is never unwrapped, whatever it looks like.
	Envelope string `yaml:"envelope"`

	// Visibility is how long each renewal hides a message, in whole seconds. It
	// does not limit a handler. A crashed process's messages wait that long, and
	// an outage of two thirds of it can cancel running handlers. Default: 30s.
	Visibility time.Duration `yaml:"visibility"`
}
