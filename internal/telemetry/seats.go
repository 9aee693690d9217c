package telemetry

import (
	"reflect"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A seat is one watch's claim to a set of labels. Of two gauges with the same, the
// provider would keep one and hide the other, so later ones get a number.
type seat struct {
	bench *bench
	index int
}

// A bench is the seats of one set of labels at one provider.
type bench struct {
	meters metric.MeterProvider
	labels attribute.Set
	taken  []bool // ends in true
}

type seating struct {
	mu      sync.Mutex
	benches []*bench
}

var seats seating

// own returns l as this watch may use it. It is not safe for concurrent use.
func (w *Watch) own(l labels) labels {
	s := seats.take(w.t.meters, l)
	if w.seats = append(w.seats, s); s.index > 0 {
		return l.with(keyClient.Int(s.index + 1))
	}
	return l
}

func (all *seating) take(meters metric.MeterProvider, l labels) seat {
	all.mu.Lock()
	defer all.mu.Unlock()
	set := attribute.NewSet(l.with()...)
	var s seat
	var shared []*bench // several, once the stand-in stands for a provider that has its own
	for _, b := range all.benches {
		if b.labels.Equals(&set) && sameProvider(b.meters, meters) {
			if shared = append(shared, b); mayEqual(b.meters, meters) {
				s.bench = b
			}
		}
	}
	for slices.ContainsFunc(shared, func(b *bench) bool { return s.index < len(b.taken) && b.taken[s.index] }) {
		s.index++
	}
	if s.bench == nil {
		s.bench = &bench{meters: meters, labels: set}
		all.benches = append(all.benches, s.bench)
	}
	for len(s.bench.taken) <= s.index {
		s.bench.taken = append(s.bench.taken, false)
	}
	s.bench.taken[s.index] = true
	return s
}

func (all *seating) leave(gone []seat) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range gone {
		b := s.bench
		b.taken[s.index] = false
		for len(b.taken) > 0 && !b.taken[len(b.taken)-1] {
			b.taken = b.taken[:len(b.taken)-1]
		}
	}
	all.benches = slices.DeleteFunc(all.benches, func(b *bench) bool { return len(b.taken) == 0 })
}

// sameProvider errs towards true, which costs a label where false would hide a figure.
func sameProvider(a, b metric.MeterProvider) bool {
	actual := func(p metric.MeterProvider) metric.MeterProvider {
		if isStandIn(reflect.TypeOf(p)) {
			return otel.GetMeterProvider()
		}
		return p
	}
	return mayEqual(actual(a), actual(b))
}

func mayEqual(a, b metric.MeterProvider) bool { return !reflect.ValueOf(a).Comparable() || a == b }
