// Package growth is the benchmark of a SQL store against the size of its table.
package growth

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/idempotency/internal/sqlstore"
)

// Topic and Group are those of every row.
const (
	Topic = "prod.orders.v1"
	Group = "prod.billing"
)

const (
	rounds   = 7
	perRound = 20_000
	perCall  = 250
	callers  = 2
)

// A Table is a store whose own purge is stopped.
type Table struct {
	idempotency.Store
	Purge func(context.Context) (more bool, err error)
	Bytes func() int64 // with the indexes
}

// Run takes turns between a table of 500,000 rows and one of 5,000,000. In each
// round it claims and finishes new random keys while as many rows are purged.
// Fill makes a table of done rows with random keys, some of them expired.
func Run(b *testing.B, fill func(rows, expired int) Table) {
	sizes := []int{500_000, 5_000_000}
	tables, rates := make([]Table, len(sizes)), make([][]float64, len(sizes))
	for i, rows := range sizes {
		tables[i] = fill(rows, (rounds+1)*perRound)
	}
	for n := range rounds + 1 {
		for i, t := range tables {
			began := time.Now()
			if err := t.round(b.Context(), int64(n+1)); err != nil {
				b.Fatal(err)
			}
			if n > 0 { // the first warms the caches
				rates[i] = append(rates[i], perRound/time.Since(began).Seconds())
			}
		}
	}
	for i, rows := range sizes {
		slices.Sort(rates[i])
		b.Logf("%d rows: %.0f claims/s (%.0f to %.0f), %d bytes a row",
			rows, rates[i][rounds/2], rates[i][0], rates[i][rounds-1], tables[i].Bytes()/int64(rows))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rates[1][rounds/2]/rates[0][rounds/2], "large/small")
}

func (t Table) round(ctx context.Context, owner int64) error {
	if err := t.Renew(ctx, owner, time.Hour); err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() error {
		for range perRound / sqlstore.PurgeBatch {
			if full, err := t.Purge(ctx); err != nil || !full {
				return fmt.Errorf("the purge ran short: %w", err)
			}
		}
		return nil
	})
	for range callers {
		group.Go(func() (err error) {
			for n := 0; n < perRound/callers && err == nil; n += perCall {
				err = t.handle(ctx, owner)
			}
			return err
		})
	}
	return group.Wait()
}

// handle claims and finishes one call's worth of keys, asking again for any that
// are busy, as the engine would.
func (t Table) handle(ctx context.Context, owner int64) error {
	claims, results := make([]idempotency.Claim, perCall), make([]idempotency.Result, perCall)
	for i := range claims {
		row, token := idempotency.Row{Topic: Topic, Group: Group, Key: uuid.NewString()}, idempotency.Token{Owner: owner, Seq: 1}
		claims[i] = idempotency.Claim{Row: row, Token: token, Retention: time.Hour}
		results[i] = idempotency.Result{Row: row, Token: token, Outcome: idempotency.Done, Retention: time.Hour}
	}
	for len(claims) > 0 {
		if err := t.Claim(ctx, claims); err != nil {
			return err
		}
		claims = slices.DeleteFunc(claims, func(c idempotency.Claim) bool { return c.Status != idempotency.Busy })
	}
	return t.Finish(ctx, results)
}
