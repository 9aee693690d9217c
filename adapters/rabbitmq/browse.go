package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/route"
)

const (
	browseBytes = 32 << 20 // read ahead of the caller
	maxPage     = 8192
	browseWait  = 10 * time.Second // for another reader to leave, or a letter to come
)

var errStopped = errors.New("the caller stopped")

// DeadLetters implements [adapters.Browser].
//
// A queue can only be read by taking from it. So the letters are held unacked
// until the listing ends, and go back when its connection closes. Two listings
// would hide letters from each other, so the later one waits its turn.
func (b *Broker) DeadLetters(ctx context.Context, subscription string) iter.Seq2[adapters.Delivery, error] {
	return func(yield func(adapters.Delivery, error) bool) {
		sub, err := b.subscription(subscription)
		if err == nil {
			l := listing{queue: route.DeadLetters(sub), room: semaphore.NewWeighted(browseBytes), yield: yield}
			if err = l.run(ctx, b); err != nil {
				err = fmt.Errorf("listing the queue %q: %w", l.queue, err)
			}
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(adapters.Delivery{}, err)
		}
	}
}

// A listing reads a page with each consumer, whose prefetch is the page's
// size. The consumers stay, which shows other listings that letters are out.
type listing struct {
	queue string
	room  *semaphore.Weighted
	yield func(adapters.Delivery, error) bool

	conn    *conn
	channel *amqp.Channel
	page    <-chan amqp.Delivery
	size    int // of the page
	pages   int
	sighted bool // the queue is known not to be empty
}

func weight(size int) int64 { return int64(min(size, browseBytes)) }

func (l *listing) run(ctx context.Context, b *Broker) (err error) {
	if l.conn, err = b.dial(ctx, b.life, "dead letters", l.room); err != nil {
		return err
	}
	defer l.leave(func() { l.conn.close(ctx) })

	left, err := l.awaitTurn(ctx)
	for err == nil && left > 0 {
		var peak int
		if peak, err = l.read(ctx); err != nil {
			break
		}
		if left -= l.size; left > 0 {
			if err = l.turnPage(ctx, min(left, maxPage, max(browseBytes/peak, 1))); err != nil {
				err = fmt.Errorf("%w: %w", adapters.ErrPartial, err)
			}
		}
	}
	return err
}

// awaitTurn opens the first page as the queue's only reader, and returns how
// many letters there are.
func (l *listing) awaitTurn(ctx context.Context) (int, error) {
	for deadline := time.Now().Add(browseWait); time.Now().Before(deadline); {
		total, sure, err := l.count(ctx)
		if err != nil || sure {
			return total, err
		}
		l.leave(func() { err = l.conn.call(ctx, l.channel.Close) })
		if err != nil {
			return 0, err
		}
		if !sleep(ctx, 10*time.Millisecond+rand.N(100*time.Millisecond)) {
			return 0, ctx.Err()
		}
	}
	return 0, fmt.Errorf("%w: another client is reading the queue and hides letters, or the server is overloaded: try again", adapters.ErrPartial)
}

// count is one try of awaitTurn. Its page has one letter, which always finds
// room, so the server's answers cannot get stuck behind it.
func (l *listing) count(ctx context.Context) (total int, sure bool, err error) {
	if l.channel, err = l.conn.channel(ctx); err != nil {
		return 0, false, err
	}
	before, err := l.inspect(ctx)
	if err != nil || before.Consumers > 0 {
		return 0, false, err
	}
	if err := l.turnPage(ctx, 1); err != nil {
		return 0, false, err
	}
	after, err := l.inspect(ctx)
	if err != nil || after.Consumers != 1 {
		return 0, false, err
	}
	if before.Messages > 0 {
		return before.Messages, true, nil
	}
	// A busy server reports no messages and no consumers for a queue that is slow
	// to answer. The second report is real, since it counts this listing, but
	// leaves out a letter that is on its way here.
	if err := l.conn.call(ctx, func() error { return l.channel.Cancel(l.tag(), false) }); err != nil {
		return 0, false, err
	}
	for raw := range l.page {
		l.room.Release(weight(len(raw.Body)))
		l.sighted = true
	}
	l.sighted = l.sighted || after.Messages > 0
	return 0, !l.sighted && !l.channel.IsClosed(), nil
}

func (l *listing) tag() string { return consumerTag + strconv.Itoa(l.pages) }

func (l *listing) inspect(ctx context.Context) (q amqp.Queue, err error) {
	err = l.conn.call(ctx, func() (err error) {
		q, err = l.channel.QueueDeclarePassive(l.queue, true, false, false, false, nil)
		return err
	})
	return q, err
}

func (l *listing) turnPage(ctx context.Context, size int) error {
	l.size = size
	l.pages++
	return l.conn.call(ctx, func() (err error) {
		if err = l.channel.Qos(size, 0, false); err == nil {
			l.page, err = l.channel.Consume(l.queue, l.tag(), false, false, false, false, nil)
		}
		return err
	})
}

// read yields the page, and returns the size of its largest letter.
func (l *listing) read(ctx context.Context) (peak int, err error) {
	timer := time.NewTimer(browseWait)
	defer timer.Stop()
	for range l.size {
		timer.Reset(browseWait)
		select {
		case raw, ok := <-l.page:
			if ctx.Err() != nil {
				return 0, ctx.Err()
			}
			if !ok {
				return 0, fmt.Errorf("%w: the connection was lost, or the queue deleted", adapters.ErrPartial)
			}
			l.room.Release(weight(len(raw.Body)))
			peak = max(peak, len(raw.Body))
			d := decode(raw.Body, "")
			if d.Message.Origin.Topic = l.queue; !l.yield(d, nil) {
				return 0, errStopped
			}
		case <-timer.C:
			return 0, fmt.Errorf("%w: the letters stopped coming: another client may have taken them", adapters.ErrPartial)
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return peak, nil
}

// leave closes the channel or the connection while it discards the rest of the
// page, behind which the server's answer comes.
func (l *listing) leave(shut func()) {
	var discarding sync.WaitGroup
	if page := l.page; page != nil {
		discarding.Go(func() {
			for raw := range page {
				l.room.Release(weight(len(raw.Body)))
			}
		})
	}
	shut()
	discarding.Wait()
	l.page = nil
}
