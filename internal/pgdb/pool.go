// Package pgdb connects Ferry's own tables to PostgreSQL, and migrates them.
package pgdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// CallTimeout bounds a call whose caller set no earlier deadline.
	CallTimeout = 30 * time.Second

	// closeGrace is how long connections get to say goodbye.
	closeGrace = 500 * time.Millisecond
)

// A Pool is a pgx pool that a dead link can neither clog nor keep from closing.
type Pool struct {
	conns *pgxpool.Pool
	sever context.CancelFunc // closes every socket
}

// NewPool connects on first need. It keeps settings, and changes them.
func NewPool(settings *pgxpool.Config) (*Pool, error) {
	open, sever := context.WithCancel(context.Background())
	dial := settings.ConnConfig.DialFunc
	settings.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(open, cancel)()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return socket{conn, context.AfterFunc(open, func() { conn.Close() })}, nil
	}
	// A ping is a round trip more. Instead, Use repeats a call that meets a dead
	// connection.
	settings.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	conns, err := pgxpool.NewWithConfig(open, settings)
	if err != nil {
		sever()
		return nil, err
	}
	return &Pool{conns, sever}, nil
}

type socket struct {
	net.Conn
	forget func() bool
}

func (s socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

// Stat counts the connections.
func (p *Pool) Stat() *pgxpool.Stat { return p.conns.Stat() }

// Close drops the connections, also on a stalled link.
func (p *Pool) Close() {
	defer time.AfterFunc(closeGrace, p.sever).Stop()
	p.conns.Close()
	p.sever()
}

// Use runs work on a connection, and once more on a new one if that was dead.
func (p *Pool) Use(ctx context.Context, work func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	dead, err := p.useOnce(ctx, work)
	if dead && ctx.Err() == nil {
		_, err = p.useOnce(ctx, work)
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

func (p *Pool) useOnce(ctx context.Context, work func(context.Context, *pgx.Conn) error) (dead bool, err error) {
	conn, err := p.conns.Acquire(ctx)
	if err != nil {
		return false, err
	}
	if err = work(ctx, conn.Conn()); err == nil || !conn.Conn().IsClosed() {
		// The pool drops a connection whose transaction failed, which is also how
		// it leaves a primary that has become a standby.
		conn.Release()
		return false, err
	}
	// pgx takes up to 15 s to close a silent connection, and the pool would keep
	// its place taken meanwhile. The idle ones probably share its fate.
	conn.Hijack()
	p.conns.Reset()
	return true, err
}

// Transact sends what fill queues as one transaction in one round trip, so no
// lock is held while the server waits for this process. Fill may run twice.
//
// Nothing is set on the session, which a pooler may hand to another client.
func (p *Pool) Transact(ctx context.Context, fill func(*pgx.Batch)) error {
	return p.Use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var b pgx.Batch
		b.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
		fill(&b)
		b.Queue("COMMIT")
		err := conn.SendBatch(ctx, &b).Close()
		if IsContention(err) {
			if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
				return err
			}
		}
		return err
	})
}

// IsContention reports whether err is a lock timeout or a deadlock.
func IsContention(err error) bool {
	var failure *pgconn.PgError
	return errors.As(err, &failure) && (failure.Code == "55P03" || failure.Code == "40P01")
}
