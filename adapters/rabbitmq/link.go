package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A link is a connection that is made again when it is next needed. Callers
// share each attempt, and failed attempts are spaced out.
type link struct {
	broker  *Broker
	purpose string
	life    context.Context
	end     context.CancelFunc

	mu      sync.Mutex
	conn    *conn
	attempt *attempt
	closed  bool
	pace    pace // the running attempt's
	dialing sync.WaitGroup
}

type attempt struct {
	done chan struct{}
	conn *conn
	err  error
}

func (b *Broker) newLink(purpose string) *link {
	l := &link{broker: b, purpose: purpose}
	l.life, l.end = context.WithCancel(b.life)
	return l
}

func (l *link) get(ctx context.Context) (*conn, error) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return nil, errClosed
	}
	if c := l.conn; c != nil && !c.IsClosed() {
		l.mu.Unlock()
		return c, nil
	}
	if l.attempt == nil {
		l.attempt = &attempt{done: make(chan struct{})}
		l.dialing.Go(l.connect)
	}
	a := l.attempt
	l.mu.Unlock()
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return nil, fmt.Errorf("connecting to RabbitMQ at %s: %w", l.broker.server.name, ctx.Err())
	}
}

// current returns the latest connection, or nil, and makes none.
func (l *link) current() *conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

func (l *link) connect() {
	l.pace.wait(l.life)
	c, err := l.broker.dial(l.life, l.life, l.purpose, nil)
	l.pace.record(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.attempt.conn, l.attempt.err = c, err
	close(l.attempt.done)
	l.conn, l.attempt = c, nil
}

func (l *link) close(ctx context.Context) {
	l.mu.Lock()
	c := l.conn
	l.closed, l.conn = true, nil
	l.mu.Unlock()
	if c != nil {
		c.close(ctx)
	}
	l.end()
	l.dialing.Wait()
}

// A pace spaces out the attempts that follow a failure. The zero pace is ready.
type pace struct {
	backoff *backoff.ExponentialBackOff
	next    time.Time
}

func (p *pace) record(err error) {
	if err == nil {
		*p = pace{}
		return
	}
	if p.backoff == nil {
		p.backoff = backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond),
			backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	}
	p.next = time.Now().Add(p.backoff.NextBackOff())
}

// wait reports whether ctx is still live.
func (p *pace) wait(ctx context.Context) bool { return sleep(ctx, time.Until(p.next)) }

func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
