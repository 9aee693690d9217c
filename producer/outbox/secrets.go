package outbox

import (
	"os"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/endpoint"
	"github.com/ferry/ferry/internal/redact"
)

// secrets are the credentials that Ferry itself was given.
type secrets []string

func secretsOf(cfg config.Config) secrets {
	s := secrets{cfg.Kafka.SASL.Password, os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")}
	for _, url := range []string{cfg.Broker, cfg.Idempotency.Store, cfg.Outbox.Store} {
		if e, err := endpoint.Parse(url); err == nil {
			s = append(s, e.Password, e.Query.Get("password"))
		}
	}
	return s
}

// hide makes the text of err fit to be logged or stored.
func (s secrets) hide(err error) error {
	if err == nil {
		return nil
	}
	return &redactedError{err, s}
}

type redactedError struct {
	cause   error
	secrets secrets
}

func (e *redactedError) Error() string { return redact.Text(e.cause.Error(), e.secrets) }
func (e *redactedError) Unwrap() error { return e.cause }
