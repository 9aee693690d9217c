broker: ${PAYMENTS_BROKER}
policy: policy.yaml
topology: verify
idempotency: {store: "postgres://payments:${DATABASE_PASSWORD}@db.invalid/payments"}
outbox: {store: "postgres://payments:${DATABASE_PASSWORD}@db.invalid/payments"}
subscriptions:
  ledger:
    topics: [payments]
    retry: {attempts: 3, delays: [1h]}
  statements:
    topics: [balances]
