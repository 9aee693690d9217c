// Package open picks the adapter and the store that a config's URLs name. It is
// the one place that links them all.
package open

import (
	"context"
	"log/slog"

	"github.com/IBM/sarama"
	"github.com/aws/aws-sdk-go-v2/aws"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/adapters/kafka"
	"github.com/ferry/ferry/adapters/local"
	"github.com/ferry/ferry/adapters/memory"
	"github.com/ferry/ferry/adapters/rabbitmq"
	"github.com/ferry/ferry/adapters/sqs"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
	memorystore "github.com/ferry/ferry/idempotency/memory"
	"github.com/ferry/ferry/idempotency/postgres"
	"github.com/ferry/ferry/idempotency/sqlite"
	"github.com/ferry/ferry/internal/endpoint"
)

// Options are passed on to whichever adapter is picked.
type Options struct {
	Logger *slog.Logger
	Sarama func(*sarama.Config)
	AMQP   func(*amqp.Config)
	AWS    func(*aws.Config)

	StandIn FullBroker // if it is set, no adapter is picked
}

// A FullBroker has the optional parts that every built-in adapter has.
type FullBroker interface {
	adapters.Broker
	adapters.Provisioner
	adapters.Browser
}

// Broker returns the checked adapter for a resolved config. It does no I/O.
func Broker(cfg config.Config, opts Options) (FullBroker, error) {
	if opts.StandIn != nil {
		return opts.StandIn, nil
	}
	url, err := endpoint.Parse(cfg.Broker)
	if err != nil {
		return nil, cfg.Problem("broker", err.Error())
	}
	var broker FullBroker
	switch url.Scheme {
	case "kafka":
		broker, err = kafka.New(cfg, kafka.Options{Logger: opts.Logger, Configure: opts.Sarama})
	case "amqp", "amqps":
		broker, err = rabbitmq.New(cfg, rabbitmq.Options{Logger: opts.Logger, Configure: opts.AMQP})
	case "sqs":
		broker, err = sqs.New(cfg, sqs.Options{Logger: opts.Logger, Configure: opts.AWS})
	case "local":
		broker, err = local.New(cfg, local.Options{Logger: opts.Logger})
	case "memory":
		broker, err = memory.New(cfg, memory.Options{Logger: opts.Logger})
	default:
		err = cfg.Problem("broker", "no adapter has this scheme")
	}
	if err == nil {
		err = broker.Check()
	}
	if err != nil {
		return nil, err
	}
	return broker, nil
}

// Store connects to the dedupe table of a resolved config. It returns nil if
// the config has none.
func Store(ctx context.Context, cfg config.Config, log *slog.Logger) (idempotency.Store, error) {
	if cfg.Idempotency.Store == "" || cfg.Idempotency.Store == "none" {
		return nil, nil
	}
	if store := StandInFrom(ctx).Store; store != nil {
		return store, nil
	}
	url, err := endpoint.Parse(cfg.Idempotency.Store)
	if err != nil {
		return nil, cfg.Problem("idempotency.store", err.Error())
	}
	var store idempotency.Store
	switch url.Scheme {
	case "postgres", "postgresql":
		store, err = postgres.Open(ctx, cfg, postgres.Options{Logger: log})
	case "sqlite":
		store, err = sqlite.Open(ctx, cfg, sqlite.Options{Logger: log})
	case "memory":
		store = memorystore.New()
	default:
		err = cfg.Problem("idempotency.store", "no store has this scheme")
	}
	if err != nil {
		return nil, err
	}
	return store, nil
}
