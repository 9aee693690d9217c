package local

import (
	"context"
	"database/sql"
	"iter"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/embedded"
	"github.com/ferry/ferry/internal/route"
	"github.com/ferry/ferry/message"
)

// DeadLetters implements [adapters.Browser], oldest first. It writes nothing,
// and a file that does not exist is an error rather than an empty list.
func (b *Broker) DeadLetters(ctx context.Context, subscription string) iter.Seq2[adapters.Delivery, error] {
	return func(yield func(adapters.Delivery, error) bool) {
		if err := b.browse(ctx, subscription, yield); err != nil {
			yield(adapters.Delivery{}, err)
		}
	}
}

// browse reads a page at a time, so that a slow caller keeps no query open.
func (b *Broker) browse(ctx context.Context, subscription string, yield func(adapters.Delivery, error) bool) error {
	if b.badURL != nil {
		return b.badURL
	}
	sub, err := embedded.Subscription(&b.cfg, subscription)
	if err != nil {
		return err
	}
	if err := b.file.open(ctx, false); err != nil {
		return err
	}
	var after, last int64
	if err := b.file.read(ctx, `SELECT ifnull(max(message), 0) FROM ferry_dead_letters WHERE grp = ?`, []any{sub.Group},
		func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&last) }); err != nil {
		return err
	}
	origin := route.DeadLetters(sub)
	for {
		var page []adapters.Delivery
		size := 0
		err := b.file.read(ctx, `SELECT message, record FROM ferry_dead_letters JOIN ferry_messages ON id = message
			WHERE grp = ? AND message > ? AND message <= ? ORDER BY message`, []any{sub.Group, after, last},
			func(rows *sql.Rows) (bool, error) {
				var record []byte
				err := rows.Scan(&after, &record)
				d := decode(record)
				d.Message.Origin = message.Origin{Topic: origin, Offset: after}
				page, size = append(page, d), size+len(record)
				return len(page) < batchMessages && size < batchBytes, err
			})
		if err != nil || len(page) == 0 {
			return err
		}
		for _, d := range page {
			if !yield(d, nil) {
				return nil
			}
		}
	}
}
