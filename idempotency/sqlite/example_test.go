package sqlite_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/idempotency/sqlite"
)

// What is done stays done after a restart. A service passes the store to consumer.New,
// which makes these calls.
func ExampleOpen() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()
	cfg := config.Config{Idempotency: config.Idempotency{Store: "sqlite://" + filepath.Join(dir, "dedupe.db")}}

	process := func(owner int64) {
		store, err := sqlite.Open(ctx, cfg, sqlite.Options{})
		if err != nil {
			panic(err)
		}
		defer store.Close()
		if err := store.Renew(ctx, owner, time.Minute); err != nil {
			panic(err)
		}

		row := idempotency.Row{Topic: "orders", Group: "billing", Key: "order-1"}
		token := idempotency.Token{Owner: owner, Seq: 1}
		claims := []idempotency.Claim{{Row: row, Token: token, Retention: time.Hour}}
		if err := store.Claim(ctx, claims); err != nil {
			panic(err)
		}
		if claims[0].Status == idempotency.Duplicate {
			fmt.Println("process", owner, "skips", row.Key)
			return
		}
		fmt.Println("process", owner, "runs", row.Key)
		if err := store.Finish(ctx, []idempotency.Result{{Row: row, Token: token, Outcome: idempotency.Done, Retention: time.Hour}}); err != nil {
			panic(err)
		}
	}
	process(1)
	process(2)
	// Output:
	// process 1 runs order-1
	// process 2 skips order-1
}
