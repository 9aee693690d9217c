package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/adapters"
)

// tick is how often an idle session looks at its deadlines.
const tick = 200 * time.Millisecond

var errCancelled = errors.New("the server cancelled the consumer: the queue was deleted or is unavailable")

// A session is one channel on one queue, and so one lease. Its goroutine alone
// writes to the channel, so a tag can never go out on another.
type session struct {
	intake         // guarded by the source's mutex
	lastTag uint64 // of its deliveries, kept or shed; the connection's reader owns it

	feed    *feed
	conn    *conn
	channel *amqp.Channel
	tag     string // of its consumers
	closes  chan *amqp.Error
	wake    chan struct{}
	done    chan struct{}

	consumer   <-chan amqp.Delivery // only ever closes, since the inlet takes its deliveries; nil without one
	lastAck    time.Time
	handedOver bool
	over       chan error // says, once, that the feed needs another session, and why
}

func (s *session) poke() { signal(s.wake) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *session) run() {
	defer close(s.done)
	src := s.feed.source
	err := s.serve()

	src.mu.Lock()
	s.shed()
	s.lease.Lose()
	src.forget(s)
	overdue := err == nil && !src.closing && s.ledger.held > 0
	if err != nil && (!s.handedOver || src.closing) {
		s.feed.doubt = s.feed.doubt || !s.lastAck.IsZero() || s.ledger.acked > 0
		s.feed.fail(err)
	}
	src.mu.Unlock()

	if overdue {
		src.log.Warn("gave up messages whose handlers were still running at the ack timeout", "queue", s.feed.queue)
	}
	if err != nil {
		_ = s.conn.call(src.link.life, s.channel.Close) // a failure leaves it closed too
	}
	s.conn.socket.inlet.detach(s.tag)
	if !s.handedOver {
		s.over <- err
	}
}

// serve returns nil once it has closed the channel itself.
func (s *session) serve() error {
	src := s.feed.source
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for {
		src.mu.Lock()
		now := time.Now()
		next := s.next(now, src.paused, src.closing)
		timer.Reset(s.rest(now))
		src.mu.Unlock()
		if err := s.perform(next); err != nil || next.close {
			return err
		}
		select {
		case <-s.wake:
		case <-timer.C:
		case <-s.consumer:
			return s.cancelled()
		case e := <-s.closes:
			if e == nil {
				return amqp.ErrClosed
			}
			return e
		}
	}
}

// cancelled sends the acks that have gathered, if the consumer ended and the
// channel did not. It returns why the session is over.
func (s *session) cancelled() error {
	if err := s.cause(nil); err != nil {
		return err
	}
	src := s.feed.source
	src.mu.Lock()
	last := s.next(time.Now(), src.paused, true)
	src.mu.Unlock()
	if err := s.settle(last); err != nil {
		return s.cause(err)
	}
	s.linger(src.link.life)
	return errCancelled
}

// cause returns why the channel closed, or fallback if it is open.
func (s *session) cause(fallback error) error {
	if s.channel.IsClosed() {
		if e := <-s.closes; e != nil {
			return e
		}
		return amqp.ErrClosed
	}
	return fallback
}

func (s *session) perform(next step) error {
	ctx := s.feed.source.link.life
	if err := s.settle(next); err != nil {
		return s.cause(err)
	}
	switch {
	case next.cancel:
		if err := s.conn.call(ctx, func() error { return s.channel.Cancel(s.tag, false) }); err != nil {
			return err
		}
		s.consumer = nil
		s.poke()
	case next.consume:
		return s.consume(ctx)
	case next.handOver:
		s.handedOver = true
		s.over <- nil
	case next.close:
		s.linger(ctx)
		// The library calls it a success to close a channel that is gone.
		if err := s.cause(nil); err != nil {
			return err
		}
		return s.conn.call(ctx, s.channel.Close)
	}
	return nil
}

// linger gives the server time to store the last acks. A channel holds acks back
// while its queue is behind, and drops them if it closes; nothing confirms one.
func (s *session) linger(ctx context.Context) {
	select {
	case <-time.After(tick - time.Since(s.lastAck)):
	case <-ctx.Done():
	}
}

func (s *session) settle(next step) (err error) {
	acks := next.ackThrough > 0 || len(next.acks) > 0
	if !acks && len(next.nacks) == 0 {
		return nil
	}
	if acks {
		s.lastAck = time.Now()
	}
	defer s.conn.watchdog()()
	s.conn.socket.corked(func() {
		if next.ackThrough > 0 {
			err = s.channel.Ack(next.ackThrough, true)
		}
		for i := 0; i < len(next.acks) && err == nil; i++ {
			err = s.channel.Ack(next.acks[i], false)
		}
		for i := 0; i < len(next.nacks) && err == nil; i++ {
			err = s.channel.Nack(next.nacks[i], false, true)
		}
	})
	return err
}

// consumerTag starts the tag of each consumer.
const consumerTag = "ferry"

func (s *session) consume(ctx context.Context) error {
	return s.conn.call(ctx, func() error {
		if err := s.channel.Qos(s.prefetch, 0, false); err != nil {
			return err
		}
		var err error
		s.consumer, err = s.channel.Consume(s.feed.queue, s.tag, false, false, false, false, nil)
		return err
	})
}

// deliver never waits for room, since the connection's reader calls it.
func (s *session) deliver(raw *arrival) {
	if raw.tag != s.lastTag+1 {
		// An ack of a run would cover the delivery that never came whole.
		s.feed.source.log.Warn("dropping the connection, since a delivery is missing or out of turn",
			"queue", s.feed.queue, "tag", raw.tag, "expected", s.lastTag+1)
		s.conn.abort()
		return
	}
	s.lastTag = raw.tag
	d := s.feed.decode(raw)
	d.Receipt = adapters.Receipt{Lease: &s.lease, Tag: raw.tag}
	size, now := max(len(raw.folded), d.Size()), time.Now()

	src := s.feed.source
	src.mu.Lock()
	defer src.mu.Unlock()
	if s.admit(raw.tag, size, now) {
		s.push(d, size)
	}
}

func (f *feed) describe(err error) error {
	return fmt.Errorf("consuming the queue %q on RabbitMQ at %s: %w", f.queue, f.source.broker.server.name, err)
}
