package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ferry/ferry/internal/running"
	"github.com/ferry/ferry/internal/telemetry"
	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
	"github.com/ferry/ferry/producer/internal/outgoing"
)

// insertRows is the most rows in one statement. Each count is a statement that
// a driver may keep prepared.
const insertRows = 64

// maxSize keeps out a row that the relay could not read in the time of a query,
// which would hold up its whole topic.
const maxSize = 64 << 20

var errNoTx = errors.New("add to the outbox: the transaction is nil")

// A Tx is a [*sql.Tx], or a type that wraps one.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row

	// Commit is never called. It keeps a [*sql.DB] from passing for a transaction.
	Commit() error
}

// A callerTx is the user's transaction, whichever its driver.
type callerTx struct {
	exec     func(query string, args ...any) error
	queryRow func(query string) scanner
}

// Add writes messages in tx, to be published once it commits. Tx must be on the
// outbox's database, and must be rolled back if Add fails.
//
// It checks and completes the messages as [producer.Producer.Publish] does, and
// fills in each empty ID. If one is invalid or the policy forbids its topic, it
// writes none and the error wraps [producer.ErrRefused], or [producer.ErrTooLarge]
// if its fields come to more than 64 MiB. The broker's own limits are met later, by
// the relay. Each message's trace context is fixed here.
func (o *Outbox) Add(ctx context.Context, tx Tx, msgs ...*message.Message) error {
	if plain, ok := tx.(*sql.Tx); tx == nil || ok && plain == nil {
		return errNoTx
	}
	return o.add(ctx, msgs, callerTx{
		exec: func(query string, args ...any) error {
			_, err := tx.ExecContext(ctx, query, args...)
			return err
		},
		queryRow: func(query string) scanner { return tx.QueryRowContext(ctx, query) },
	})
}

// AddPgx is [Outbox.Add] for a transaction of pgx.
func (o *Outbox) AddPgx(ctx context.Context, tx pgx.Tx, msgs ...*message.Message) error {
	if tx == nil {
		return errNoTx
	}
	return o.add(ctx, msgs, callerTx{
		exec: func(query string, args ...any) error {
			_, err := tx.Exec(ctx, query, args...)
			return err
		},
		queryRow: func(query string) scanner { return tx.QueryRow(ctx, query) },
	})
}

func (o *Outbox) add(ctx context.Context, msgs []*message.Message, tx callerTx) error {
	if o.table == nil {
		return errNoStore
	}
	for i, m := range msgs {
		err := outgoing.Validate(m)
		if err == nil {
			err = o.topics.Check(m.Topic)
		}
		if err != nil {
			return fmt.Errorf("add to the outbox: the message at index %d: %w: %w", i, producer.ErrRefused, err)
		}
		if size := sizeOf(m); size > maxSize {
			return fmt.Errorf("add to the outbox: the message at index %d: %w: it has %d bytes, and the limit is %d MiB: "+
				"store the body elsewhere and send a reference", i, producer.ErrTooLarge, size, maxSize>>20)
		}
	}
	if len(msgs) == 0 {
		return nil
	}
	if err := o.table.db.admit(ctx, tx); err != nil {
		return o.table.wrap("add to", err)
	}
	now, cause := time.Now(), running.From(ctx)
	for chunk := range slices.Chunk(msgs, insertRows) {
		values, args := make([]string, len(chunk)), make([]any, 0, 3*len(chunk))
		var spans []*telemetry.Send
		for i, m := range chunk {
			out := outgoing.Prepare(m, now, cause)
			if span := o.telemetry.Create(ctx, &out, len(m.Headers)); span != nil {
				spans = append(spans, span)
			}
			values[i] = fmt.Sprintf("($%d, $%d, $%d)", 3*i+1, 3*i+2, 3*i+3)
			args = append(args, hash(out.Topic, nil), laneOf(&out), encode(&out))
		}
		err := o.table.wrap("add to", tx.exec(o.table.insert+strings.Join(values, ", "), args...))
		for _, span := range spans {
			span.End(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func sizeOf(m *message.Message) int {
	size := len(m.ID) + len(m.Topic) + len(m.Type) + len(m.Key) + len(m.Body)
	for _, h := range m.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}
