package telemetry

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A Watch is a set of instruments that are read at each collection. The provider
// holds on to what they read until [Watch.Close].
type Watch struct {
	t           *Telemetry
	instruments []metric.Observable
	seats       []*seat

	life  context.Context // of its looks
	end   context.CancelFunc
	close func()
}

func (t *Telemetry) newWatch() *Watch {
	w := &Watch{t: t}
	w.life, w.end = context.WithCancel(context.Background())
	return w
}

func (w *Watch) counter(name, unit, description string) metric.Int64Observable {
	i, err := w.t.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	handle(err)
	w.instruments = append(w.instruments, i)
	return i
}

func (w *Watch) gauge(name, unit, description string) metric.Int64Observable {
	i, err := w.t.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	handle(err)
	w.instruments = append(w.instruments, i)
	return i
}

func (w *Watch) seconds(name, description string) metric.Float64Observable {
	i, err := w.t.meter.Float64ObservableGauge(name, metric.WithUnit(unitSeconds), metric.WithDescription(description))
	handle(err)
	w.instruments = append(w.instruments, i)
	return i
}

func (w *Watch) start(observe func(context.Context, metric.Observer)) *Watch {
	registration, err := w.t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		if w.life.Err() == nil {
			observe(ctx, o)
		}
		return nil
	}, w.instruments...)
	handle(err)
	w.close = sync.OnceFunc(func() {
		w.end()
		if registration != nil {
			handle(registration.Unregister())
		}
		seats.leave(w.seats)
	})
	return w
}

// Close waits for a collection that is under way, so the caller must hold no lock
// that its readings take. It may be called more than once, and on nil.
func (w *Watch) Close() {
	if w != nil {
		w.close()
	}
}

func (w *Watch) warner(log *slog.Logger, figure string) func(error) {
	return func(err error) {
		log.Warn("a figure cannot be had, so its metrics are absent", "figure", figure, "error", w.t.scrub(err.Error(), maxError))
	}
}

// zero makes a counter's series exist, so that its first event shows as an increase.
// It is repeated at each collection, since a global provider may come at any time.
func (t *Telemetry) zero(ctx context.Context, c metric.Int64Counter, base labels, op operation, topic string) {
	_, l := t.describe(base, op, topic)
	c.Add(ctx, 0, l.option())
}

// A seat is one watch's claim to a set of labels. Of two gauges with the same, the
// provider would keep one and hide the other, so later ones get a number.
type seat struct {
	meters metric.MeterProvider
	labels attribute.Set
	number int
}

type seating struct {
	mu    sync.Mutex
	taken []*seat
}

var seats seating

// own returns l as this watch may use it. It is not safe for concurrent use.
func (w *Watch) own(l labels) labels {
	s := seats.take(w.t.meters, l)
	if w.seats = append(w.seats, s); s.number > 1 {
		return l.with(keyClient.Int(s.number))
	}
	return l
}

func (all *seating) take(meters metric.MeterProvider, l labels) *seat {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := &seat{meters: meters, labels: attribute.NewSet(l.with()...), number: 1}
	used := map[int]bool{}
	for _, o := range all.taken {
		if o.labels.Equals(&s.labels) && sameProvider(o.meters, meters) {
			used[o.number] = true
		}
	}
	for used[s.number] {
		s.number++
	}
	all.taken = append(all.taken, s)
	return s
}

func (all *seating) leave(gone []*seat) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.taken = slices.DeleteFunc(all.taken, func(s *seat) bool { return slices.Contains(gone, s) })
}

// sameProvider errs towards true, which costs a label where false would hide a figure.
func sameProvider(a, b metric.MeterProvider) bool {
	actual := func(p metric.MeterProvider) metric.MeterProvider {
		if isStandIn(reflect.TypeOf(p)) {
			return otel.GetMeterProvider()
		}
		return p
	}
	a, b = actual(a), actual(b)
	return !reflect.ValueOf(a).Comparable() || a == b
}
