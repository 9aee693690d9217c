package redact

import (
	"os"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/endpoint"
)

// Secrets lists the credentials that Ferry itself was given.
func Secrets(cfg config.Config) []string {
	secrets := []string{cfg.Kafka.SASL.Password, os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")}
	for _, url := range []string{cfg.Broker, cfg.Idempotency.Store, cfg.Outbox.Store} {
		if e, err := endpoint.Parse(url); err == nil {
			secrets = append(secrets, e.Password, e.Query.Get("password"))
		}
	}
	return secrets
}
