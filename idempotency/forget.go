package idempotency

import (
	"context"
	"errors"
	"time"
)

// ErrHeld says that a process is still at work on rows that were to be forgotten.
var ErrHeld = errors.New("a process still holds keys of the group")

// A Forgetter is a [Store] that can have finished messages run again.
type Forgetter interface {
	// Forget deletes the rows of a group and its topics, whatever their state,
	// but for the done rows that are certain to have finished before f.Since.
	//
	// A row tells only when it expires, which is its owner's retention after it
	// finished. That retention is at least f.Retention, and at least the time left
	// to any of the owner's done rows. Nothing else is assumed of it.
	//
	// Forget works in bounded batches, and may be stopped and repeated. It never
	// deletes a row that a running lease holds or waits for one that is locked,
	// and fails with [ErrHeld] if one stays. If a lease holds one at the start, it
	// only counts.
	Forget(ctx context.Context, f Forgetting) (Forgotten, error)
}

// A Forgetting picks the rows to forget.
type Forgetting struct {
	// Group and Topics are the broker's names.
	Group  string
	Topics []string

	// Since is by the store's clock. The zero time keeps no row.
	Since time.Time

	// Retention, if it is known, is the shortest that any owner has used since then.
	Retention time.Duration

	// Batch is the most rows to read or delete at once. Default: 1,000.
	Batch int

	// DryRun only counts.
	DryRun bool

	// Progress, if not nil, is called after each batch.
	Progress func(Forgotten)
}

// Forgotten counts the rows of the group and its topics.
type Forgotten struct {
	Deleted, Kept int64
}
