// Command ledger consumes payments, and for each one updates a balance and emits
// an event in one transaction. Duplicates and a failed attempt change neither.
//
//	go run ./examples/ledger
//	BROKER=kafka://localhost:9092 DATABASE=postgres://localhost/ledger go run ./examples/ledger
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
)

func main() {
	path := flag.String("c", "examples/ledger/ferry.yaml", "the config `FILE`")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	err := run(ctx, *path, log.New(os.Stdout, "", 0))
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ledger:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, path string, out *log.Logger) error {
	cfg, err := config.Load(path)
	if err != nil {
		return err
	}
	// The handlers tell the story here, so Ferry's own log is left out.
	client, err := ferry.New(ctx, cfg, ferry.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer client.Close()
	db, err := openDatabase(cfg.Idempotency.Store)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, createTable); err != nil {
		return err
	}

	l, d := ledger{outbox: client.Outbox(), out: out}, newDemo(out)
	if err := client.Handle("ledger", idempotency.InTx(db, l.apply)); err != nil {
		return err
	}
	if err := client.Handle("statements", ferry.JSON(d.show)); err != nil {
		return err
	}
	if err := d.publish(ctx, client); err != nil {
		return err
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	go d.stopWhenSettled(running, client, stop)
	// Run also relays the outbox to the broker.
	if err := errors.Join(client.Run(running), ctx.Err()); err != nil {
		return err
	}
	return d.report(ctx, client, db)
}

// openDatabase opens the service's own pool on the database that Ferry's tables are in.
func openDatabase(url string) (*sql.DB, error) {
	if path, ok := strings.CutPrefix(url, "sqlite://"); ok {
		return sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)")
	}
	return sql.Open("pgx", url)
}
