package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency/internal/sqlstore"
)

// lockWait is how long a call waits for another writer.
const lockWait = 10 * time.Second

var errLocked = errors.New("another transaction keeps the file locked")

// A file is one SQLite database.
type file struct{ db *sql.DB }

func openFile(ctx context.Context, path string, schema sqlstore.Schema, topology config.Topology) (*file, error) {
	// Connections are made later too, perhaps from another working directory.
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	mode := "rwc"
	switch info, err := os.Stat(abs); {
	case err == nil && info.IsDir():
		return nil, fmt.Errorf("%s is a folder: name a file in it", path)
	case topology != config.TopologyVerify:
		if err := os.MkdirAll(filepath.Dir(abs), 0o750); err != nil {
			return nil, err
		}
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("topology is verify, and the file %s is missing: start once with topology: create", path)
	default:
		mode = "rw"
	}
	dsn := url.URL{
		Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(abs), "/"),
		RawQuery: "_pragma=synchronous(FULL)&_pragma=journal_size_limit(67108864)&mode=" + mode,
	}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	f := &file{db}
	if err := f.migrate(ctx, schema, topology); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return f, nil
}

func (f *file) migrate(ctx context.Context, schema sqlstore.Schema, topology config.Topology) error {
	var scripts []string
	plan := func(ctx context.Context, conn *sql.Conn) error {
		found, err := inspect(ctx, conn, schema)
		if err == nil {
			scripts, err = schema.Pending(found, topology)
		}
		return err
	}
	if err := f.transact(ctx, "BEGIN", lockWait, plan); err != nil {
		return err
	}
	if err := f.useWAL(ctx, topology); err != nil || len(scripts) == 0 {
		return err
	}
	return f.write(ctx, lockWait, func(ctx context.Context, conn *sql.Conn) error {
		// Another process may have got there first.
		if err := plan(ctx, conn); err != nil {
			return err
		}
		for _, script := range scripts {
			if _, err := conn.ExecContext(ctx, script); err != nil {
				return fmt.Errorf("migrate: %w", err)
			}
		}
		return nil
	})
}

func inspect(ctx context.Context, conn *sql.Conn, schema sqlstore.Schema) (sqlstore.Found, error) {
	var found sqlstore.Found
	var tables string
	err := conn.QueryRowContext(ctx,
		`SELECT coalesce(group_concat(name), '') FROM sqlite_schema WHERE type = 'table' AND name LIKE 'ferry%'`).Scan(&tables)
	found.Tables = strings.Split(tables, ",")
	if err == nil && slices.Contains(found.Tables, sqlstore.VersionTable) {
		err = conn.QueryRowContext(ctx,
			`SELECT coalesce(max(version), 0) FROM ferry_schema WHERE component = ?`, schema.Component).Scan(&found.Version)
	}
	return found, err
}

func (f *file) useWAL(ctx context.Context, topology config.Topology) error {
	pragma := "PRAGMA journal_mode = WAL"
	if topology == config.TopologyVerify {
		pragma = "PRAGMA journal_mode"
	}
	var mode string
	err := whileLocked(ctx, lockWait, func() error { return f.db.QueryRowContext(ctx, pragma).Scan(&mode) })
	if err == nil && mode != "wal" {
		return fmt.Errorf("its journal mode is %s: keep the file on a local disk, and run PRAGMA journal_mode = WAL", mode)
	}
	return err
}

// write runs work with the write lock, and commits. Work may run again.
func (f *file) write(ctx context.Context, wait time.Duration, work func(context.Context, *sql.Conn) error) error {
	return f.transact(ctx, "BEGIN IMMEDIATE", wait, work)
}

// transact gives work a context that does not end. Nothing in a transaction
// waits, and the driver would start a goroutine for each statement otherwise.
func (f *file) transact(ctx context.Context, begin string, wait time.Duration, work func(context.Context, *sql.Conn) error) error {
	return whileLocked(ctx, wait, func() error {
		conn, err := f.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		ctx := context.WithoutCancel(ctx)
		if _, err := conn.ExecContext(ctx, begin); err != nil {
			return err
		}
		if err = work(ctx, conn); err == nil {
			_, err = conn.ExecContext(ctx, "COMMIT")
		}
		if err != nil {
			// Dropping the connection rolls back, whatever state it is in.
			_ = conn.Raw(func(any) error { return driver.ErrBadConn })
		}
		return err
	})
}

// whileLocked repeats try while the file is locked. SQLite's own busy timeout
// backs off so far that a busy process starves the others, and does not cover
// the switch to WAL.
func whileLocked(ctx context.Context, wait time.Duration, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		var failure *modernc.Error
		if !errors.As(err, &failure) || failure.Code()&0xff != sqlite3.SQLITE_BUSY {
			return err
		}
		if time.Since(start) > wait {
			return errLocked
		}
		if err := sqlstore.Sleep(ctx, rand.N(4*time.Millisecond)); err != nil {
			return fmt.Errorf("%w: %w", errLocked, err)
		}
	}
}
