package outbox

import "github.com/ferry/ferry/internal/redact"

// secrets are the credentials that Ferry itself was given.
type secrets []string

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
