package telemetry

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

const (
	traceparent = "traceparent"
	tracestate  = "tracestate"
)

// Detach returns ctx without its span.
func Detach(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

// extract returns ctx with what the headers carry in place of its own span.
// The global propagator may add to W3C's trace context, but cannot turn it off.
func extract(ctx context.Context, headers message.Headers) context.Context {
	c := &carrier{headers: headers}
	return propagation.TraceContext{}.Extract(otel.GetTextMapPropagator().Extract(Detach(ctx), c), c)
}

// inject returns headers with the context of ctx's span. The first own of them are
// the user's, and stay. The rest were carried on from the message being handled.
func inject(ctx context.Context, headers message.Headers, own int) message.Headers {
	c := &carrier{headers: slices.Clone(headers[:own]), own: own}
	for _, h := range headers[own:] {
		if h.Key != traceparent && h.Key != tracestate {
			c.headers = append(c.headers, h)
		}
	}
	otel.GetTextMapPropagator().Inject(ctx, c)
	propagation.TraceContext{}.Inject(ctx, c)
	return c.headers
}

type carrier struct {
	headers message.Headers
	own     int // so many are never replaced
}

func (c *carrier) Get(key string) string {
	value, _ := c.headers.Get(key)
	return string(value)
}

func (c *carrier) Set(key, value string) {
	switch i := slices.IndexFunc(c.headers, func(h message.Header) bool { return h.Key == key }); {
	case i >= c.own:
		c.headers[i].Value = []byte(value)
	case i < 0 && !wire.Reserved(key):
		c.headers = append(c.headers, message.Header{Key: key, Value: []byte(value)})
	}
}

func (c *carrier) Keys() []string {
	keys := make([]string, len(c.headers))
	for i, h := range c.headers {
		keys[i] = h.Key
	}
	return keys
}

// format returns a traceparent, which is empty if sc is not valid.
func format(sc trace.SpanContext) string {
	c := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), sc), c)
	return c[traceparent]
}

func parse(text string) trace.SpanContext {
	if text == "" {
		return trace.SpanContext{}
	}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: text}))
}

// links leaves out repeats, and what is not valid.
func links(to ...trace.SpanContext) trace.SpanStartOption {
	type id struct {
		trace trace.TraceID
		span  trace.SpanID
	}
	var all []trace.Link
	seen := map[id]bool{}
	for _, sc := range to {
		if key := (id{sc.TraceID(), sc.SpanID()}); sc.IsValid() && !seen[key] {
			all, seen[key] = append(all, trace.Link{SpanContext: sc}), true
		}
	}
	return trace.WithLinks(all...)
}

// A Trail is what has happened to one delivery in this process. Each field is a
// traceparent, or empty.
type Trail struct {
	step  string // the latest span in the message's own trace
	batch string // a later one, of a batch that it was in
}

// Save notes in state where the trace is to go on.
func (t *Trail) Save(state *wire.State) {
	if t.step != "" {
		state.Follow(t.step)
	}
}

// An Item is a message that a group has.
type Item struct {
	Message *message.Message
	Topic   string      // the broker's name
	State   *wire.State // nil until it has failed
	Trail   *Trail
}

// A past is the spans that came before an item's next one. Any may be invalid.
type past struct{ producer, step, batch trace.SpanContext }

// past also returns ctx with the message's baggage, and with the parent that keeps
// it in one trace.
func (it Item) past(ctx context.Context) (context.Context, past) {
	ctx = extract(ctx, it.Message.Headers)
	p := past{producer: trace.SpanContextFromContext(ctx), step: parse(it.Trail.step), batch: parse(it.Trail.batch)}
	if !p.step.IsValid() && it.State != nil {
		p.step = parse(it.State.Traceparent)
	}
	if !p.producer.IsValid() || p.step.TraceID() == p.producer.TraceID() {
		ctx = trace.ContextWithSpanContext(ctx, p.step.WithTraceState(p.producer.TraceState()))
	}
	return ctx, p
}
