// Package trend turns looks at a group's backlog into rates, a time to drain and
// warnings. It has no I/O and no clock.
package trend

import (
	"math"
	"slices"
	"time"

	"github.com/ferry/ferry/adapters"
)

const (
	// commitStep is how much work a running group may have finished and not yet
	// told the broker of.
	commitStep = time.Second

	// recent is how long a backlog must have gone one way for that to count over
	// what it did before.
	recent = 10 * time.Second
)

// A Look is what the broker said at one time.
type Look struct {
	At time.Time
	adapters.Backlog

	// Exact is whether Messages counts every unfinished message, so that 0 means none.
	Exact bool
}

func (l Look) isEmpty() bool { return l.Exact && is(l.Messages, 0) }

// Keep adds l to looks, and drops those from more than span before it. The one
// just before it always stays.
func Keep(looks []Look, l Look, span time.Duration) []Look {
	old := 0
	for old < len(looks)-1 && l.At.Sub(looks[old].At) > span {
		old++
	}
	return append(slices.Delete(looks, 0, old), l)
}

// A Reading is what follows from some looks. What does not follow is nil.
type Reading struct {
	Age             *time.Duration
	In, Out, Growth *float64      // messages a second
	Span            time.Duration // that those three are means of
	Drain           *time.Duration
	Warnings        []Warning
}

// Read takes one look or more, oldest first.
func Read(looks []Look) Reading {
	last, h := looks[len(looks)-1], newHistory(looks)
	r := Reading{Age: age(last), Span: h.end().at}
	if seconds := r.Span.Seconds(); seconds > 0 {
		r.Growth = new(float64(h.end().level) / seconds)
		if last.Arrived != nil {
			r.In, r.Out = new(float64(h.arrived)/seconds), new(float64(h.arrived-h.end().level)/seconds)
		}
	}
	switch {
	case last.isEmpty():
		r.Drain = new(time.Duration(0))
	case last.Messages != nil && *last.Messages > 0:
		r.Drain = h.drain(*last.Messages, jitter(last, r))
	}
	r.Warnings = warnings(looks, h, r)
	return r
}

func age(l Look) *time.Duration {
	switch {
	case l.Oldest != nil:
		return new(max(0, l.At.Sub(*l.Oldest))) // the broker's clock may be ahead
	case l.isEmpty():
		return new(time.Duration(0))
	}
	return nil
}

// jitter is by how many messages two looks at a steady backlog may differ.
func jitter(l Look, r Reading) float64 {
	if r.In != nil {
		return min(*r.In, *r.Out) * commitStep.Seconds()
	}
	return float64(*l.Messages) / 1000
}

// A history is looks with every jump cut out, and the time that it took.
type history struct {
	points      []point // the first is zero
	arrived     int64
	byPartition []int64 // arrivals, in the order of the last look
}

type point struct {
	at    time.Duration
	level int64 // of the backlog
}

func newHistory(looks []Look) history {
	last := looks[len(looks)-1]
	h := history{points: make([]point, 1, len(looks)), byPartition: make([]int64, len(last.Partitions))}
	for i, b := range looks[1:] {
		a := looks[i]
		if !samePartitions(b, last) || !follows(a, b) {
			continue
		}
		h.points = append(h.points, point{h.end().at + b.At.Sub(a.At), h.end().level + *b.Messages - *a.Messages})
		if b.Arrived != nil {
			h.arrived += *b.Arrived - *a.Arrived
		}
		for j, p := range b.Partitions {
			h.byPartition[j] += p.Arrived - a.Partitions[j].Arrived
		}
	}
	return h
}

// follows reports whether publishing and handling alone can have led from a to b.
// A recreated topic, a rewind, a purge and new partitions cannot pass for a rate.
func follows(a, b Look) bool {
	if !b.At.After(a.At) || a.Messages == nil || b.Messages == nil || (a.Arrived == nil) != (b.Arrived == nil) || !samePartitions(a, b) {
		return false
	}
	finished := *a.Messages - *b.Messages // at least
	if b.Arrived != nil {
		arrived := *b.Arrived - *a.Arrived
		if finished += arrived; arrived < 0 || finished < 0 {
			return false
		}
	}
	for i, p := range b.Partitions {
		if p.Arrived < a.Partitions[i].Arrived {
			return false
		}
	}
	return finished <= 0 || !is(a.Members, 0) || !is(b.Members, 0)
}

func samePartitions(a, b Look) bool {
	return slices.EqualFunc(a.Partitions, b.Partitions, func(p, q adapters.PartitionBacklog) bool {
		return p.Topic == q.Topic && p.Partition == q.Partition
	})
}

func (h history) end() point { return h.points[len(h.points)-1] }

// peak is the last of the highest points.
func (h history) peak() (peak point) {
	for _, p := range h.points {
		if p.level >= peak.level {
			peak = p
		}
	}
	return peak
}

// before is the last point at least d before the end, or else the first.
func (h history) before(d time.Duration) point {
	for _, p := range slices.Backward(h.points) {
		if h.end().at-p.at >= d {
			return p
		}
	}
	return point{}
}

func (h history) drain(backlog int64, jitter float64) *time.Duration {
	// Otherwise a burst would hide its own draining for as long as it is in view.
	from, end := h.peak(), h.end()
	if end.at-from.at < recent {
		from = point{}
	}
	fall := float64(from.level - end.level)
	if fall <= jitter {
		return nil
	}
	if d := float64(backlog) / fall * float64(end.at-from.at); d < math.MaxInt64 {
		return new(time.Duration(d))
	}
	return nil
}

func is[T comparable](figure *T, value T) bool { return figure != nil && *figure == value }
