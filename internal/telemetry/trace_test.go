package telemetry_test

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/consumer"
	"github.com/ferry/ferry/deadletter"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/retry"
)

// wantSpans compares the exported spans, each written "name < parent ~ links". A name
// is the operation and its number, and ! marks a failure.
func (r *rig) wantSpans(want ...string) {
	r.Helper()
	spans, names, seen := r.spans.GetSpans(), map[trace.SpanID]string{}, map[string]int{}
	for _, s := range spans {
		op, _, _ := strings.Cut(s.Name, " ")
		seen[op]++
		names[s.SpanContext.SpanID()] = fmt.Sprint(op, seen[op])
	}
	name := func(sc trace.SpanContext) string {
		if name, ok := names[sc.SpanID()]; ok {
			return name
		}
		return "outside"
	}
	var got []string
	for _, s := range spans {
		line := name(s.SpanContext)
		if s.Status.Code == codes.Error {
			line += "!"
		}
		if s.Parent.IsValid() {
			line += " < " + name(s.Parent)
		}
		for _, l := range s.Links {
			line += " ~ " + name(l.SpanContext)
		}
		got = append(got, line)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.Errorf("spans:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (r *rig) span(name string) tracetest.SpanStub {
	r.Helper()
	for _, s := range r.spans.GetSpans() {
		if s.Name == name {
			return s
		}
	}
	r.Fatalf("there is no span %q", name)
	return tracetest.SpanStub{}
}

// dieAndReplay has the one message fail twice, and succeed after a replay. It holds
// every span and the letter to one trace, and the headers to what they first were.
func (r *rig) dieAndReplay(q *deadletter.Queue) {
	var mu sync.Mutex
	var headers []message.Headers
	r.start(func(_ context.Context, m *message.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if headers = append(headers, m.Headers); len(headers) <= 2 {
			return errBoom
		}
		return nil
	})
	pass(5 * time.Second)
	var letter deadletter.Letter
	for l, err := range q.List(r.Context(), deadletter.Filter{}) {
		r.must(err)
		letter = l
	}
	_, err := q.Replay(inSpanOfMain(), deadletter.Filter{All: true}, deadletter.WorkOptions{})
	r.must(err)
	pass(time.Second)

	for _, s := range r.spans.GetSpans() {
		if id := s.SpanContext.TraceID().String(); id != letter.TraceID {
			r.Errorf("%s is in the trace %s, and the letter in %q", s.Name, id, letter.TraceID)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if want := slices.Repeat([]message.Headers{letter.Message.Headers}, 3); !reflect.DeepEqual(headers, want) {
		r.Errorf("the attempts had the headers %q, and the letter %q", headers, want[0])
	}
}

func TestMessageKeepsOneTraceThroughRetryDeadLetterAndReplay(t *testing.T) {
	after := func(producer string) []string {
		return strings.Split(strings.ReplaceAll(`process1! < P ~ P
retry1 < process1 ~ P ~ process1
process2! < retry1 ~ P ~ retry1
dead_letter1 < process2 ~ P ~ process2
replay1 < dead_letter1 ~ P ~ dead_letter1 ~ outside
process3 < replay1 ~ P ~ replay1`, "P", producer), "\n")
	}
	for name, tt := range map[string]struct {
		publish func(*rig, context.Context)
		want    []string
	}{
		"Publish": {
			func(r *rig, ctx context.Context) { r.must(r.producer.Publish(ctx, order("a"))) },
			append(after("send1"), "send1 < request1"),
		},
		"PublishAsync": {
			func(r *rig, ctx context.Context) {
				_, err := r.producer.PublishAsync(ctx, order("a"))
				r.must(err)
			},
			append(after("send1"), "send1 < request1"),
		},
		"outbox": {
			func(r *rig, ctx context.Context) {
				box, add := r.outbox()
				add(ctx, order("a"))
				r.relay(box)
			},
			append(after("create1"), "create1 < request1", "send1 < create1 ~ create1"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, config.Subscription{}, func(r *rig) {
				ctx, span := r.tracers.Tracer("test").Start(r.Context(), "request")
				tt.publish(r, ctx)
				span.End()
				r.dieAndReplay(r.queue())
				r.wantSpans(append(tt.want, "request1")...)
				s := r.span("process prod.orders")
				if s.SpanKind != trace.SpanKindConsumer || s.InstrumentationScope.SchemaURL != "https://opentelemetry.io/schemas/1.45.0" {
					r.Errorf("kind %v, scope %v", s.SpanKind, s.InstrumentationScope)
				}
			})
		})
	}
}

func TestMessageWithoutATraceparentKeepsOneTraceToo(t *testing.T) {
	withRig(t, config.Subscription{}, func(r *rig) {
		r.publishForeign(order("a"))
		r.dieAndReplay(r.queue())
		r.wantSpans("process1!", "retry1 < process1 ~ process1", "process2! < retry1 ~ retry1", "dead_letter1 < process2 ~ process2",
			"replay1 < dead_letter1 ~ dead_letter1 ~ outside", "process3 < replay1 ~ replay1")
	})
}

func TestRetryInPlaceAndAnUntracedReplayKeepTheTrace(t *testing.T) {
	withRig(t, config.Subscription{Ordering: config.OrderingStrict}, func(r *rig) {
		r.publishForeign(order("a"))
		r.dieAndReplay(r.queueWith(deadletter.Options{}))
		r.wantSpans("process1!", "process2! < process1 ~ process1", "dead_letter1 < process2 ~ process2", "process3 < dead_letter1 ~ dead_letter1")
	})
}

func TestRetryInPlaceKeepsItsTraceAcrossARestart(t *testing.T) {
	withRig(t, config.Subscription{Ordering: config.OrderingStrict}, func(r *rig) {
		r.publishForeign(order("a"))
		r.start(func(context.Context, *message.Message) error { return errBoom }).Close()
		r.start(succeed)
		pass(time.Minute)
		r.wantSpans("process1!", "process2 < process1 ~ process1")
	})
}

func TestUsersTraceparentIsKept(t *testing.T) {
	withRig(t, config.Subscription{}, func(r *rig) {
		m := order("a")
		m.Headers = message.Headers{{Key: "traceparent", Value: []byte("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")}}
		r.publish(m)
		var got message.Headers
		c := r.start(func(_ context.Context, m *message.Message) error { got = m.Headers; return nil })
		c.Close()
		if !reflect.DeepEqual(got, m.Headers) {
			r.Errorf("the handler got %q", got)
		}
		r.wantSpans("send1 < outside ~ outside", "process1 < outside ~ outside")
	})
}

func TestPublishInAHandlerGoesOnFromTheCurrentSpan(t *testing.T) {
	withRig(t, config.Subscription{}, func(r *rig) {
		r.publish(order("a"))
		next := order("b")
		var got message.Headers
		c := r.start(func(ctx context.Context, m *message.Message) error {
			if m.ID == "b" {
				got = m.Headers
				return nil
			}
			ctx, span := r.tracers.Tracer("test").Start(ctx, "charge")
			defer span.End()
			defer time.Sleep(time.Second) // so that the spans end in one order
			return r.producer.Publish(ctx, next)
		})
		pass(time.Minute)
		c.Close()
		r.wantSpans("send1", "process2 < send1 ~ send1", "charge1 < process2", "send2 < charge1", "process1 < send2 ~ send2")
		if id, _ := got.Get("correlation-id"); len(got) != 2 || string(id) != "a" || next.Headers != nil {
			r.Errorf("the handler got %q, and the caller's message has %q", got, next.Headers)
		}
	})
}

func TestBatchIsOneSpanAndEachMessageKeepsItsTrace(t *testing.T) {
	withRig(t, config.Subscription{Batch: config.Batch{Size: 2, Wait: time.Second}}, func(r *rig) {
		r.publish(order("a"), order("b"))
		c := r.consumer()
		r.must(c.HandleBatch("billing", message.BatchHandlerFunc(func(ctx context.Context, batch []*message.Message) error {
			if len(batch) == 1 {
				return nil
			}
			_, span := r.tracers.Tracer("test").Start(consumer.ContextFor(ctx, batch[0]), "charge")
			span.End()
			return message.BatchError{batch[1]: errBoom}
		})))
		r.run(c)
		pass(time.Minute)
		r.wantSpans("send1", "send2", "process1! ~ send1 ~ send2", "charge1 < send1", "retry1 < send2 ~ send2 ~ process1", "process2 ~ retry1 ~ send2")
		r.want(map[string]string{"messaging.client.consumed.messages": "3", "messaging.process.duration": "1 1"})
	})
}

func TestEveryFailureEndsItsSpanAndShowsNoSecret(t *testing.T) {
	const secret = "dial postgres://app:hunter22@db/app"
	for name, tt := range map[string]struct {
		fail func(context.Context) error
		kind string
	}{
		"error":   {func(context.Context) error { return retry.Permanent(fmt.Errorf("%s: %w", secret, errBoom)) }, "*errors.errorString"},
		"panic":   {func(context.Context) error { panic(secret) }, "panic"},
		"Goexit":  {func(context.Context) error { runtime.Goexit(); return nil }, "panic"},
		"timeout": {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, "timeout"},
	} {
		for _, size := range []int{0, 1} {
			t.Run(fmt.Sprint(name, size), func(t *testing.T) {
				withRig(t, config.Subscription{Batch: config.Batch{Size: size}}, func(r *rig) {
					r.publish(&message.Message{Topic: "orders", Key: []byte("hunter22"), Body: []byte("hunter22")})
					if size == 0 {
						r.start(func(ctx context.Context, _ *message.Message) error { return tt.fail(ctx) })
					} else {
						c := r.consumer()
						r.must(c.HandleBatch("billing", message.BatchHandlerFunc(func(ctx context.Context, _ []*message.Message) error { return tt.fail(ctx) })))
						r.run(c)
					}
					pass(5 * time.Minute)
					s := r.span("process prod.orders")
					if text := describe(s); s.Status.Code != codes.Error || !strings.Contains(text, "error.type="+tt.kind) {
						r.Errorf("the span is %s", text)
					}
					for _, s := range r.spans.GetSpans() {
						if text := describe(s); strings.Contains(text, "hunter22") {
							r.Errorf("a secret, key or body is in %s", text)
						}
					}
				})
			})
		}
	}
}

func describe(s tracetest.SpanStub) string {
	text, attributes := s.Name+" "+s.Status.Description, slices.Clone(s.Attributes)
	for _, e := range s.Events {
		attributes = append(attributes, e.Attributes...)
	}
	for _, a := range attributes {
		text += fmt.Sprintf(" %s=%s", a.Key, a.Value.String())
	}
	return text
}

func TestFailedSendsEndTheirSpansAndAreCounted(t *testing.T) {
	withRig(t, config.Subscription{}, func(r *rig) {
		r.broker.sendBy.Store(new(func(_ context.Context, batch []adapters.Outgoing) {
			batch[len(batch)-1].Err = adapters.ErrBlocked
		}))
		_ = r.producer.Publish(r.Context(), nil, order("a"), order("b"))
		_, err := r.producer.PublishAsync(r.Context(), order("c"))
		r.must(err)
		if r.producer.Close(r.Context()) == nil {
			r.Fatal("the publish did not fail")
		}
		if _, err := r.producer.PublishAsync(r.Context(), order("d")); err == nil {
			r.Fatal("a closed producer took a message")
		}
		r.wantSpans("send1", "send2!", "send3!", "send4!")
		r.want(map[string]string{
			"messaging.client.sent.messages": "1 1 2", "messaging.client.sent.messages error.type=blocked": "2",
			"messaging.client.operation.duration error.type=refused": "1",
		})
	})
}
