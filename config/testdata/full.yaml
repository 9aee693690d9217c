# Every key outside the brokers' blocks.
broker: ${BROKER:-kafka://h1:9092, h2:9092}
idempotency:
  store: ${DEDUPE:-sqlite://.ferry/dedupe.db}
  retention: 7d
  lease: 45s
topology: verify
topics:
  orders: {name: prod.orders.v1, partitions: 12, ordered: true}
  refunds:
subscriptions:
  billing:
    group: prod.billing # each group gets every message
    topics: [orders]
    types: ["order.*", "refund.#"]
    start: latest
    concurrency: 8
    ordering: strict
    timeout: 1h30m
    drain: 500ms
    buffer: {messages: 100, bytes: 1.5MiB}
    retry: {attempts: 3, delays: [0s, 10s, 1d12h]}
    dead_letters: {retention: 30d}
    idempotency:
      key:
        - header: event-id
        - json: /order/id
      on_missing: dead_letter
  audit:
    topics:
      - orders
      - refunds
    retry: {attempts: 5, initial: 2s, multiplier: 1.5, max: 10m}
kafka:
  tls: {enabled: true, ca_file: certs/ca.pem, cert_file: a.pem, key_file: a.key, server_name: kafka.internal}
