# Set BROKER to run the same program on kafka://…, amqp://… or sqs://…, and DATABASE to run it on postgres://….
broker: ${BROKER:-local://.ferry/broker.db}

# Both are in the database of the balances, so that one transaction writes all three.
idempotency:
  store: ${DATABASE:-sqlite://.ferry/ledger.db}
outbox:
  store: ${DATABASE:-sqlite://.ferry/ledger.db}

subscriptions:
  ledger:
    topics: [payments]
    concurrency: 8
    retry: {attempts: 3, delays: [1s]}
  statements:
    topics: [balances]
