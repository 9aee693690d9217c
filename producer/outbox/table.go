package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/schema"
	"github.com/ferry/ferry/internal/wire"
)

// A row is in one of four states:
//
//	ready     due_at = 0
//	failing   due_at is the time of its next try
//	parked    due_at is NULL: it is behind another row of its lane
//	set aside due_at is NULL, and aside_at is not
//
// The last two are outside the index that the relay reads, so they cost it
// nothing. States only schedule the work. The order rests on one rule, which
// holds whatever relays overlap: see [send].
//
// The first row of a lane is never parked. To keep that true, changes are applied
// one at a time, and each ends by waking the lanes that it touched.
const parked = "due_at IS NULL AND aside_at IS NULL"

const (
	batchRows  = 500
	batchBytes = 2 << 20 // a batch ends with the row that reaches it

	// laneRows is the most rows of one lane that a round sends or wakes.
	laneRows = 64

	maxErrorText = 1000
)

// A database is what PostgreSQL and SQLite do differently.
type database interface {
	// admit fails unless tx is on this database, and has its commit wake the relay.
	admit(ctx context.Context, tx callerTx) error

	// query runs a statement that only reads. Read may be called again, to start over.
	query(ctx context.Context, read func(cursor) error, statement string, args ...any) error

	// apply runs statements as one transaction, and never beside another apply of
	// any process. They may run twice.
	apply(ctx context.Context, statements ...string) error

	// watch calls wake when rows may have been added, until ctx ends. It may miss some.
	watch(ctx context.Context, wake func())

	close() error
}

type scanner interface{ Scan(dest ...any) error }

type cursor interface {
	scanner
	Next() bool
	Err() error
}

// A dialect is the SQL that differs.
type dialect struct {
	now      string // Unix milliseconds
	text     string // the text that %s has in hex
	previous string // the seq of the row before b in its lane
	wake     string // unparks the first %[2]d rows of each lane in the VALUES %[1]s whose first is parked
}

// A table is the outbox's statements on one database.
type table struct {
	name    string
	db      database
	dialect dialect
	insert  string

	// sql fills in the names, {now} and {previous}.
	sql func(string) string
}

func newTable(name string, db database, d dialect, tables schema.Schema) *table {
	parts := strings.NewReplacer("{now}", d.now, "{previous}", d.previous, "{relay}", `{schema.}"{name}_relay"`)
	t := &table{name: name, db: db, dialect: d, sql: func(s string) string { return tables.Expand(parts.Replace(s)) }}
	t.insert = t.sql("INSERT INTO {outbox} (topic, lane, message) VALUES ")
	return t
}

func (t *table) wrap(verb string, err error) error { return wrap(verb, t.name, err) }

// collect reads each row of a query into the fields of a T.
func collect[T any](ctx context.Context, t *table, fields func(*T) []any, statement string, args ...any) (all []T, err error) {
	err = t.db.query(ctx, func(rows cursor) error {
		for all = nil; rows.Next(); {
			var item T
			if err := rows.Scan(fields(&item)...); err != nil {
				return err
			}
			all = append(all, item)
		}
		return rows.Err()
	}, t.sql(statement), args...)
	return all, t.wrap("read", err)
}

// lease takes or renews the right to relay, unless another owner's still runs.
// It spares the broker duplicates; neither the order nor any row depends on it.
func (t *table) lease(ctx context.Context, owner int64, term time.Duration) (held bool, err error) {
	err = t.db.apply(ctx, t.sql(fmt.Sprintf(`
		INSERT INTO {relay} AS r (id, owner, expires_at) VALUES (1, %d, {now} + %d)
		ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
		WHERE r.owner = excluded.owner OR r.expires_at <= {now}`, owner, term.Milliseconds())))
	if err != nil {
		return false, t.wrap("take the lease of", err)
	}
	owners, err := collect(ctx, t, func(n *int64) []any { return []any{n} }, "SELECT owner FROM {relay} WHERE id = 1")
	return slices.Contains(owners, owner), err
}

func (t *table) release(ctx context.Context, owner int64) error {
	return t.db.apply(ctx, t.sql(fmt.Sprintf("UPDATE {relay} SET expires_at = 0 WHERE id = 1 AND owner = %d", owner)))
}

// A topicWork is what one topic has to be published.
type topicWork struct {
	topic   int64
	ready   bool
	retryIn sql.NullInt64 // milliseconds until its next failing row is due
}

// survey takes a few probes of the index for each topic, however many rows it has.
func (t *table) survey(ctx context.Context) ([]topicWork, error) {
	return collect(ctx, t, func(w *topicWork) []any { return []any{&w.topic, &w.ready, &w.retryIn} }, `
		WITH RECURSIVE t (topic) AS (
			SELECT (SELECT topic FROM {outbox} WHERE due_at IS NOT NULL ORDER BY topic LIMIT 1)
			UNION ALL
			SELECT (SELECT o.topic FROM {outbox} o WHERE o.due_at IS NOT NULL AND o.topic > t.topic ORDER BY o.topic LIMIT 1)
			FROM t WHERE t.topic IS NOT NULL)
		SELECT topic,
			(SELECT o.due_at FROM {outbox} o WHERE o.topic = t.topic AND o.due_at >= 0 ORDER BY o.due_at LIMIT 1) = 0,
			(SELECT o.due_at FROM {outbox} o WHERE o.topic = t.topic AND o.due_at > 0 ORDER BY o.due_at LIMIT 1) - {now}
		FROM t WHERE topic IS NOT NULL`)
}

// An entry is a row in a batch.
type entry struct {
	seq, addedAt   int64
	lane, previous sql.NullInt64
	attempts       int
	stored         []byte
}

// fetch returns the next batch of a queue in order of seq. It starts from the
// oldest row every time, so a transaction that commits late is not passed over.
func (t *table) fetch(ctx context.Context, q queue) ([]entry, error) {
	due := "due_at BETWEEN 0 AND 0"
	if q.failing {
		due = "due_at BETWEEN 1 AND (SELECT {now})"
	}
	return t.entries(ctx, fmt.Sprintf(`(
			SELECT a.*, sum(size) OVER (ORDER BY due_at, seq) - size AS ahead
			FROM (
				SELECT seq, added_at, lane, attempts, due_at, length(message) AS size FROM {outbox}
				WHERE topic = $1 AND %s ORDER BY due_at, seq LIMIT %d) a) b
		WHERE ahead < %d`, due, batchRows, batchBytes), q.topic)
}

// entries reads the rows of from, which calls them b, in order of seq.
func (t *table) entries(ctx context.Context, from string, args ...any) ([]entry, error) {
	fields := func(e *entry) []any { return []any{&e.seq, &e.addedAt, &e.lane, &e.previous, &e.attempts, &e.stored} }
	batch, err := collect(ctx, t, fields, `
		SELECT seq, added_at, lane, ({previous}), attempts, (SELECT o.message FROM {outbox} o WHERE o.seq = b.seq)
		FROM `+from, args...)
	slices.SortFunc(batch, func(a, b entry) int { return cmp.Compare(a.seq, b.seq) })
	return batch, err
}

// settle records what became of a batch. It is safe at any later time and from
// any relay: it deletes only what the broker confirmed, and revives nothing.
func (t *table) settle(ctx context.Context, results []result, retryDelay func(attempts int) time.Duration) error {
	var lanes, times []int64
	changes := map[string][]int64{}
	for _, r := range results {
		var change string
		switch r.fate {
		case confirmed:
			change = "DELETE FROM {outbox} WHERE"
		case unsent:
			change = "UPDATE {outbox} SET due_at = NULL WHERE"
		case failed:
			change = fmt.Sprintf("UPDATE {outbox} SET due_at = {now} + %d, %s WHERE aside_at IS NULL AND",
				retryDelay(r.attempts).Milliseconds(), t.noteFailure(r.err))
		case refused:
			change = "UPDATE {outbox} SET due_at = NULL, aside_at = {now}, " + t.noteFailure(r.err) + " WHERE"
		}
		if r.lane.Valid {
			lanes = append(lanes, r.lane.Int64)
		} else if r.fate == unsent {
			continue // nothing would wake it
		}
		changes[change] = append(changes[change], r.seq)
		times = append(times, r.addedAt)
	}
	slices.Sort(times)
	added := join(slices.Compact(times), ", ")
	var statements []string
	for change, seqs := range changes {
		// A standby that lost the last commits gives their seqs to other rows, and so does a copy.
		statements = append(statements, t.sql(fmt.Sprintf("%s seq IN (%s) AND added_at IN (%s)", change, join(seqs, ", "), added)))
	}
	return t.change(ctx, statements, lanes)
}

// noteFailure stores ASCII alone, which fits a database in any encoding.
func (t *table) noteFailure(err error) string {
	var text []byte
	for _, r := range wire.Cut(err.Error(), maxErrorText) {
		if r >= ' ' && r <= '~' {
			text = append(text, byte(r))
		} else {
			text = append(text, strings.Trim(strconv.QuoteRuneToASCII(r), "'")...)
		}
	}
	return "attempts = attempts + 1, error = " + fmt.Sprintf(t.dialect.text, hex.EncodeToString(text))
}

// change applies statements, and wakes the lanes that they touched.
func (t *table) change(ctx context.Context, statements []string, lanes []int64) error {
	if slices.Sort(lanes); len(lanes) > 0 {
		values := "(" + join(slices.Compact(lanes), "), (") + ")"
		statements = append(statements, t.sql(fmt.Sprintf(t.dialect.wake, values, laneRows)))
	}
	return t.wrap("write to", t.db.apply(ctx, statements...))
}

func join(numbers []int64, separator string) string {
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = strconv.FormatInt(n, 10)
	}
	return strings.Join(texts, separator)
}
