package storetest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/idempotency/memory"
	"github.com/ferry/ferry/idempotency/storetest"
)

// openTwo returns two stores on one empty table. For a database they would be two
// connections to a new schema.
func openTwo() (a, b idempotency.Store) {
	store := memory.New()
	return store, store
}

// Run needs a test's *testing.T, so this is compiled but not run.
func ExampleRun() {
	_ = func(t *testing.T) { // func TestContract
		storetest.Run(t, func(*testing.T) (a, b idempotency.Store) { return openTwo() })
	}
}

// The suite uses its two stores as two processes would. This is one of its rules, by
// hand: a row that one holds is busy for the other.
func Example_twoStores() {
	ctx := context.Background()
	a, b := openTwo()
	defer a.Close()
	defer b.Close()

	claim := func(store idempotency.Store, owner int64) idempotency.Status {
		if err := store.Renew(ctx, owner, time.Minute); err != nil {
			panic(err)
		}
		claims := []idempotency.Claim{{
			Row:       idempotency.Row{Topic: "orders", Group: "billing", Key: "order-1"},
			Token:     idempotency.Token{Owner: owner, Seq: 1},
			Retention: time.Hour,
		}}
		if err := store.Claim(ctx, claims); err != nil {
			panic(err)
		}
		return claims[0].Status
	}
	fmt.Println("granted to a:", claim(a, 1) == idempotency.Granted)
	fmt.Println("busy for b:", claim(b, 2) == idempotency.Busy)
	// Output:
	// granted to a: true
	// busy for b: true
}
