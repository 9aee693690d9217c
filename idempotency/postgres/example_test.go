package postgres_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency/postgres"
	"github.com/ferry/ferry/message"
)

// A URL that could be misread is refused before any connection, and its password is not
// repeated.
func ExampleOpen_badURL() {
	cfg := config.Config{Idempotency: config.Idempotency{Store: "postgres://billing:top?secret@localhost/billing"}}
	_, err := postgres.Open(context.Background(), cfg, postgres.Options{})
	fmt.Println(err)
	// Output:
	// idempotency.store: needs the form postgres://user:password@host:port/database?name=value: in a password or a value, write % as %25, ? as %3F, @ as %40 and & as %26
}

// This needs a server, so it is compiled but not run.
func ExampleInTx() {
	// The pool is on the database that idempotency.store names.
	pool, err := pgxpool.New(context.Background(), "postgres://localhost/ledger")
	if err != nil {
		panic(err)
	}
	defer pool.Close()

	handler := postgres.InTx(pool, func(ctx context.Context, tx pgx.Tx, m *message.Message) error {
		_, err := tx.Exec(ctx, `UPDATE accounts SET payments = payments + 1 WHERE id = $1`, string(m.Key))
		return err // nil commits the write with the dedupe record
	})
	_ = handler // for Client.Handle
}
