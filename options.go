package ferry

import (
	"log/slog"

	"github.com/IBM/sarama"
	"github.com/aws/aws-sdk-go-v2/aws"
	amqp "github.com/rabbitmq/amqp091-go"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/internal/open"
)

// An Option sets what a config file cannot hold.
type Option func(*options)

type options struct {
	open.Options
	middleware []Middleware
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
}

// WithLogger replaces slog.Default().
func WithLogger(log *slog.Logger) Option {
	return func(o *options) { o.Logger = log }
}

// WithTracerProvider replaces OpenTelemetry's global tracer provider, which is
// used even if it is set later. docs/telemetry.md describes the spans.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(o *options) { o.tracers = provider }
}

// WithMeterProvider is [WithTracerProvider] for metrics.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(o *options) { o.meters = provider }
}

// WithMiddleware wraps every handler but a batch handler, the first outermost.
func WithMiddleware(middleware ...Middleware) Option {
	return func(o *options) { o.middleware = append(o.middleware, middleware...) }
}

// WithSarama lets f change the Kafka client's settings, after Ferry's own. The
// other brokers ignore it, as with the next two.
func WithSarama(f func(*sarama.Config)) Option {
	return func(o *options) { o.Sarama = f }
}

// WithAMQP lets f change the RabbitMQ client's settings.
func WithAMQP(f func(*amqp.Config)) Option {
	return func(o *options) { o.AMQP = f }
}

// WithAWS lets f change the settings of the SQS and SNS clients.
func WithAWS(f func(*aws.Config)) Option {
	return func(o *options) { o.AWS = f }
}

// WithKey has [Client.Handle] take each message's idempotency key from f, in
// place of the config's rule or the message's ID. An empty result means that
// the message has none.
func WithKey(f func(*Message) string) consumer.HandleOption { return consumer.WithKey(f) }
