// Package sqlite keeps the dedupe table in a SQLite file, which the processes
// of one machine may share.
//
// A file has one writer at a time. So that no write can hold up a heartbeat,
// the leases are in a second file, named as the first with -owners added.
package sqlite

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency/internal/sqlstore"
	"github.com/ferry/ferry/internal/endpoint"
)

//go:embed migrations
var migrations embed.FS

var (
	dedupeSchema = sqlstore.Schema{Component: "dedupe", Tables: []string{"ferry_dedupe"}, Migrations: migrations, Dir: "migrations/dedupe"}
	ownersSchema = sqlstore.Schema{Component: "owners", Tables: []string{"ferry_owners"}, Migrations: migrations, Dir: "migrations/owners"}
)

// Options are the settings that a config file cannot hold.
type Options struct {
	// Logger hears of failed purges and of long locks. Default: [slog.Default].
	Logger *slog.Logger
}

// A Store is an idempotency.Store on SQLite.
type Store struct {
	name           string
	dedupe, owners *file
	log            *sqlstore.Warner
	stopPurging    func()
}

// Open opens the file that cfg.Idempotency.Store names as sqlite://path. Unless
// cfg.Topology is verify, it makes the folder, the files and their tables.
func Open(ctx context.Context, cfg config.Config, opts Options) (*Store, error) {
	path, err := pathOf(cfg)
	if err != nil {
		return nil, err
	}
	s := &Store{name: "sqlite://" + path}
	s.log = sqlstore.NewWarner(opts.Logger, s.name)
	if s.dedupe, err = openFile(ctx, path, dedupeSchema, cfg.Topology); err != nil {
		return nil, s.wrap("open", err)
	}
	// Processes that reach the table through different links must share leases.
	if path, err = filepath.EvalSymlinks(path); err == nil {
		s.owners, err = openFile(ctx, path+"-owners", ownersSchema, cfg.Topology)
	}
	if err != nil {
		return nil, s.wrap("open the leases of", errors.Join(err, s.dedupe.db.Close()))
	}
	s.stopPurging = sqlstore.StartPurging(s.log, s.purge)
	return s, nil
}

func pathOf(cfg config.Config) (string, error) {
	e, err := endpoint.Parse(cfg.Idempotency.Store)
	var text string
	switch {
	case err != nil || e.Scheme != "sqlite" || e.Path == "":
		text = "needs the form sqlite://path"
	case e.Path == ":memory:":
		text = "sqlite needs a file: for a store in memory, write memory://"
	case strings.Contains(e.Path, "?"):
		text = "sqlite takes no options: remove the ? and what follows it"
	case strings.HasPrefix(e.Path, "~/"):
		text = "a ~ is not expanded: write ${HOME}"
	default:
		return e.Path, nil
	}
	return "", cfg.Problem("idempotency.store", text)
}

// Close stops the purge and closes the files. It ends no lease.
func (s *Store) Close() error {
	s.stopPurging()
	return s.wrap("close", errors.Join(s.dedupe.db.Close(), s.owners.db.Close()))
}

func (s *Store) wrap(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the dedupe store %s: %w", verb, s.name, err)
}

// now is the database's clock, since SQLite runs in the process.
func now() int64 { return time.Now().UnixMilli() }
