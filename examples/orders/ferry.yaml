# Set BROKER to run the same program on kafka://…, amqp://… or sqs://….
broker: ${BROKER:-local://.ferry/broker.db}

idempotency:
  store: ${DEDUPE:-sqlite://.ferry/dedupe.db}

subscriptions:
  billing:
    topics: [orders]
    concurrency: 16
    timeout: 5s
    retry: {attempts: 3, delays: [1s]}
