version: 1
limits:
  brokers: [kafka, sqs]
  topology: verify
  idempotency: required
  attempts: {max: 10}
  delay: {max: 2h}
