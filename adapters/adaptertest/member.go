package adaptertest

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ferry/ferry/adapters"
)

// An arrival is a delivery of one of the rule's own messages.
type arrival struct {
	adapters.Delivery
	label string
	to    *member
	at    time.Time
	state state
}

type state uint8

const (
	held state = iota
	acked
	returned // released, or left to its source's Close
)

// A member drives a source as the engine does: it keeps receiving, acks all that
// the rule does not hold, and releases what is recalled.
type member struct {
	adapters.Source
	c        *check
	recalled chan struct{}
	stop     func() // ends the member's goroutines
	closed   bool
}

// subscribe returns a member that does nothing by itself.
func (c *check) subscribe(b adapters.Broker, subscription string) *member {
	c.Helper()
	m := &member{c: c, recalled: make(chan struct{}, 1), stop: func() {}}
	c.must("Subscribe", func(ctx context.Context) (err error) {
		m.Source, err = b.Subscribe(ctx, subscription)
		return err
	})
	c.undo = append(c.undo, func() {
		if !m.closed {
			m.stop()
			m.settle(acked, all) // leave the next rule nothing
			m.leave()
		}
	})
	return m
}

// join returns a running member.
func (c *check) join(b adapters.Broker, subscription string) *member {
	c.Helper()
	m := c.subscribe(b, subscription)
	m.start()
	return m
}

func (m *member) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { m.receive(ctx) })
	running.Go(func() {
		for {
			select {
			case <-m.recalled:
				m.settle(returned, func(a *arrival) bool { return a.Receipt.Lease.Recalled() })
			case <-ctx.Done():
				return
			}
		}
	})
	m.stop = func() {
		cancel()
		_ = m.c.callWith(ctx, "Receive", func(context.Context) error { running.Wait(); return nil })
	}
}

func (m *member) receive(ctx context.Context) {
	batch := make([]adapters.Delivery, 16)
	for ctx.Err() == nil {
		n, err := m.Receive(ctx, batch, math.MaxInt32)
		m.take(batch[:n])
		if ctx.Err() == nil && (err != nil || n == 0) {
			m.c.errorf("Receive on a working source returned %d, %v", n, err)
			return
		}
	}
}

// take lists deliveries, and settles those that the rule does not hold.
func (m *member) take(batch []adapters.Delivery) {
	c := m.c
	var receipts [returned + 1][]adapters.Receipt
	c.mu.Lock()
	for _, d := range batch {
		lease := d.Receipt.Lease
		if lease == nil {
			c.errorf("a delivery has no lease")
			continue
		}
		lease.Watch(m.recall)
		a := &arrival{Delivery: d, label: c.label(&d.Message), to: m, at: time.Now()}
		switch {
		case lease.Recalled():
			a.state = returned
		case a.label == "" || c.hold == nil || !c.hold(a.label):
			a.state = acked
		}
		receipts[a.state] = append(receipts[a.state], d.Receipt)
		if a.label != "" && a.state != returned {
			if c.inspect != nil {
				c.inspect(a)
			}
			c.arrivals = append(c.arrivals, a)
		}
	}
	c.mu.Unlock()
	m.tell(acked, receipts[acked])
	m.tell(returned, receipts[returned])
}

func (m *member) recall() {
	select {
	case m.recalled <- struct{}{}:
	default:
	}
}

// settle acks or releases the held deliveries that pick chooses.
func (m *member) settle(to state, pick func(*arrival) bool) { m.tell(to, m.mark(to, pick)) }

// mark comes before the source is told, so that a redelivery never finds the
// books behind.
func (m *member) mark(to state, pick func(*arrival) bool) (receipts []adapters.Receipt) {
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	for _, a := range m.c.arrivals {
		if a.to == m && a.state == held && pick(a) {
			a.state = to
			receipts = append(receipts, a.Receipt)
		}
	}
	return receipts
}

func (m *member) tell(to state, receipts []adapters.Receipt) {
	if len(receipts) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// An error here is only for the log. What counts is Close, and what comes back.
	if to == acked {
		_ = m.Ack(ctx, receipts)
	} else {
		_ = m.Release(ctx, receipts)
	}
	clear(receipts) // the slice stays the caller's
}

// leave closes the source without settling what it holds, and returns that.
func (m *member) leave() []adapters.Receipt {
	m.c.Helper()
	m.closed = true
	m.stop()
	receipts := m.mark(returned, all)
	m.c.must("Close of the source", m.Close)
	return receipts
}

// halt begins a shutdown as the engine does.
func (m *member) halt() {
	m.Pause(true)
	m.stop()
}

func all(*arrival) bool { return true }

func labelled(labels ...string) func(*arrival) bool {
	return func(a *arrival) bool { return slices.Contains(labels, a.label) }
}

// holding sets which messages the members keep unacked from now on.
func (c *check) holding(hold func(label string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hold = hold
}

func everything(string) bool { return true }

// arrived returns the arrivals at any of the members, oldest first.
func (c *check) arrived(members ...*member) (arrivals []*arrival) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.arrivals {
		if slices.Contains(members, a.to) {
			arrivals = append(arrivals, a)
		}
	}
	return arrivals
}

// await returns each label's first arrival at any of the members.
func (c *check) await(labels []string, members ...*member) map[string]*arrival {
	c.Helper()
	var first map[string]*arrival
	var missing []string
	if !eventually(func() bool {
		first = map[string]*arrival{}
		for _, a := range slices.Backward(c.arrived(members...)) {
			first[a.label] = a
		}
		missing = slices.DeleteFunc(slices.Clone(labels), func(label string) bool { return first[label] != nil })
		return len(missing) == 0
	}) {
		c.fatalf("%q did not arrive in %v", missing, patience)
	}
	return first
}

func (m *member) await(labels ...string) map[string]*arrival {
	m.c.Helper()
	return m.c.await(labels, m)
}

// never watches for a while, and fails if any of the labels has arrived.
func (m *member) never(why string, labels ...string) {
	m.c.Helper()
	time.Sleep(quiet)
	for _, a := range m.c.arrived(m) {
		if slices.Contains(labels, a.label) {
			m.c.errorf("%q arrived, though %s", a.label, why)
		}
	}
}

// once fails if a message comes again while the lease of its last delivery
// stands. It is for a rule with one group, and comes before any member joins.
func (c *check) once() {
	c.inspect = func(a *arrival) {
		for _, before := range c.arrivals {
			if before.label == a.label && before.state != returned && !before.Receipt.Lease.Recalled() {
				c.errorf("%q came twice, though the first delivery's lease stands", a.label)
			}
		}
	}
}
