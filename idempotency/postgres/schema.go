package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency/internal/sqlstore"
)

//go:embed migrations
var migrations embed.FS

var schema = sqlstore.Schema{
	Component: "dedupe", Tables: []string{"ferry_dedupe", "ferry_owners"}, Migrations: migrations, Dir: "migrations",
}

// migrationLock is the advisory lock that every version of Ferry migrates
// under: "ferry" in ASCII.
const migrationLock int64 = 0x6665727279

// prepare brings the schema up to date, and checks that the store can use it.
func prepare(ctx context.Context, conn *pgx.Conn, topology config.Topology) error {
	// One that is up to date needs neither the lock nor the right to create.
	scripts, err := pending(ctx, conn, topology)
	if err != nil {
		return err
	}
	if len(scripts) > 0 {
		if err := migrate(ctx, conn); err != nil {
			return fmt.Errorf("migrate (a role that may not create tables needs them made for it: see docs/dedupe-table.md): %w", err)
		}
	}
	return checkAccess(ctx, conn)
}

func migrate(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// A process that stalls here must not keep the others from starting.
		if _, err := tx.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = 0"); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1)", migrationLock); err != nil {
			return err
		}
		// Another process may have got there first.
		scripts, err := pending(ctx, conn, config.TopologyCreate)
		if err != nil {
			return err
		}
		for _, script := range scripts {
			if _, err := tx.Exec(ctx, script); err != nil {
				return err
			}
		}
		return nil
	})
}

func pending(ctx context.Context, conn *pgx.Conn, topology config.Topology) ([]string, error) {
	var found sqlstore.Found
	// The version is read before the list of tables that is judged, so that a
	// migration which commits in between cannot make tables seem lost.
	tables := func() error {
		return conn.QueryRow(ctx, `
			SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relname LIKE 'ferry%' AND pg_table_is_visible(oid))`).Scan(&found.Tables)
	}
	if err := tables(); err != nil {
		return nil, err
	}
	if slices.Contains(found.Tables, sqlstore.VersionTable) {
		err := conn.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM ferry_schema WHERE component = $1`, schema.Component).Scan(&found.Version)
		if err == nil {
			err = tables()
		}
		if err != nil {
			return nil, err
		}
	}
	return schema.Pending(found, topology)
}

func checkAccess(ctx context.Context, conn *pgx.Conn) error {
	var readOnly bool
	var lacking []string
	err := conn.QueryRow(ctx, `
		SELECT current_setting('transaction_read_only')::boolean, ARRAY(
			SELECT privilege || ' on ' || name
			FROM unnest($1::text[]) AS name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
			WHERE NOT has_table_privilege(name, privilege) ORDER BY name, privilege)`, schema.Tables).Scan(&readOnly, &lacking)
	switch {
	case err != nil:
		return err
	case readOnly:
		return errors.New("the database is read-only: connect to the primary")
	case len(lacking) > 0:
		return fmt.Errorf("the role lacks privileges: grant it %s", strings.Join(lacking, ", "))
	}
	return nil
}
