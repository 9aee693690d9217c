package memory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/idempotency/internal/forget"
)

// Forget implements [idempotency.Forgetter].
func (s *Store) Forget(ctx context.Context, f idempotency.Forgetting) (idempotency.Forgotten, error) {
	var rows []idempotency.Row
	err := s.locked(ctx, func(time.Time) {
		for row := range s.rows {
			if row.Group == f.Group && slices.Contains(f.Topics, row.Topic) {
				rows = append(rows, row)
			}
		}
	})
	if err != nil {
		return idempotency.Forgotten{}, err
	}
	order := func(a, b idempotency.Row) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Topic, b.Topic))
	}
	slices.SortFunc(rows, order)
	return forget.Run(ctx, forget.Table{
		Page: func(after idempotency.Row, limit int) ([]forget.Entry, error) {
			next, found := slices.BinarySearchFunc(rows, after, order)
			if found {
				next++
			}
			return s.page(ctx, rows[next:], limit)
		},
		Delete: func(rows []idempotency.Row) (int, error) { return s.expire(ctx, rows) },
	}, f)
}

func (s *Store) page(ctx context.Context, rows []idempotency.Row, limit int) (page []forget.Entry, err error) {
	err = s.locked(ctx, func(now time.Time) {
		for i := 0; i < len(rows) && len(page) < limit; i++ {
			if r := s.rows[rows[i]]; r != nil && !s.expired(r, now) {
				page = append(page, forget.Entry{
					Row: r.row, Owner: r.token.Owner, Done: r.done, Running: s.running(r, now), Expires: r.expires, Now: now,
				})
			}
		}
	})
	return page, err
}

// expire makes rows absent, and leaves them to the purge, which keeps the ring.
func (s *Store) expire(ctx context.Context, rows []idempotency.Row) (stay int, err error) {
	err = s.locked(ctx, func(now time.Time) {
		for _, row := range rows {
			switch r := s.rows[row]; {
			case r == nil:
			case s.running(r, now):
				stay++
			default:
				*r = record{row: row}
			}
		}
	})
	return stay, err
}
