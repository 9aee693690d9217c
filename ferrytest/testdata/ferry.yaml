# A service as it is deployed. A laptop has none of its servers, variables or files.
broker: kafka://${KAFKA_HOSTS}
policy: policy.yaml
topology: verify
idempotency:
  store: ${DATABASE_URL}
kafka:
  tls: {ca_file: /etc/kafka/absent-ca.pem}
topics:
  orders: {name: "${STAGE}.orders.v1"}
  entries: {ordered: true}
subscriptions:
  billing:
    topics: [orders]
    timeout: 5s
    retry: {attempts: 5, delays: [1s, 1m, 10m, 1h]}
  audit:
    topics: [orders, receipts]
    types: ["order.*", "receipt.*"]
    concurrency: ${AUDIT_CONCURRENCY}
  ledger:
    topics: [entries]
    idempotency: {key: [{json: /entry}], on_missing: dead_letter}
  search:
    topics: [products]
    batch: {size: 3, wait: 2s}
  mail:
    topics: [letters]
    concurrency: 1
    breaker: {failures: 2, cooldown: 5m}
