package ferrytest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/ferrytest"
	"github.com/ferry/ferry/idempotency"
)

// A bubble needs a *testing.T, which an example does not have. So each example
// that calls Run hands its test to asTest, and TestExamples runs them.
var asTest func(func(*testing.T))

func TestExamples(t *testing.T) {
	asTest = func(test func(*testing.T)) { t.Run("", test) }
	ExampleRun()
	ExampleKit_Settle()
	ExampleKit_CheckIdempotent()
	ExampleWithSQLite()
}

func ExampleRun() {
	asTest(func(t *testing.T) {
		ferrytest.Run(t, "testdata/ferry.yaml", func(t *testing.T, kit *ferrytest.Kit) {
			handle(t, kit, "billing", func(ctx context.Context, m *ferry.Message) error {
				return kit.Client().Publish(ctx, &ferry.Message{Topic: "receipts", Body: m.Body})
			})

			order := &ferry.Message{Body: []byte(`{"cents": 250}`)}
			kit.Deliver("billing", order).Want(ferrytest.Done)
			kit.Deliver("billing", order).Want(ferrytest.Duplicate)

			if receipts := kit.Published("receipts"); len(receipts) != 1 {
				t.Errorf("got %d receipts", len(receipts))
			}
		})
	})
}

func ExampleKit_Settle() {
	asTest(func(t *testing.T) {
		ferrytest.Run(t, "testdata/ferry.yaml", func(t *testing.T, kit *ferrytest.Kit) {
			handle(t, kit, "billing", func(context.Context, *ferry.Message) error { return errDeclined })

			order := kit.Deliver("billing", &ferry.Message{})
			order.Want(ferrytest.Retrying)
			kit.Settle() // over an hour passes
			order.Want(ferrytest.Dead)

			if !errors.Is(order.Err, errDeclined) || len(order.Attempts) != 5 {
				t.Error(order)
			}
		})
	})
}

func ExampleKit_CheckIdempotent() {
	asTest(func(t *testing.T) {
		ferrytest.Run(t, "testdata/ferry.yaml", func(t *testing.T, kit *ferrytest.Kit) {
			charges := map[string]bool{} // a payment provider, which drops a repeated key
			handle(t, kit, "billing", func(ctx context.Context, _ *ferry.Message) error {
				charges[idempotency.Key(ctx)] = true
				return nil
			})

			kit.CheckIdempotent("billing", &ferry.Message{}, func() int { return len(charges) })
		})
	})
}

func ExampleWithSQLite() {
	asTest(func(t *testing.T) {
		ferrytest.Run(t, "testdata/payments.yaml", func(t *testing.T, kit *ferrytest.Kit) {
			_, err := kit.DB().Exec(`CREATE TABLE entries (body text)`)
			must(t, err)
			must(t, kit.Client().Handle("ledger", idempotency.InTx(kit.DB(), func(ctx context.Context, tx *sql.Tx, m *ferry.Message) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO entries VALUES ($1)`, string(m.Body))
				return err
			})))

			kit.CheckIdempotent("ledger", &ferry.Message{}, func() (n int) {
				must(t, kit.DB().QueryRow(`SELECT count(*) FROM entries`).Scan(&n))
				return n
			})
		}, ferrytest.WithSQLite())
	})
}

// This is what a test shows when it prints a delivery, or when Want fails.
func ExampleDelivery_String() {
	declined := errors.New("card declined")
	fmt.Println(&ferrytest.Delivery{
		Subscription: "billing", Message: ferry.Message{ID: "o-1"},
		Outcome: ferrytest.Retrying, Delay: time.Minute, Err: declined,
		Attempts: []ferrytest.Attempt{{Number: 1, Err: declined}, {Number: 2, At: time.Second, Err: declined}},
	})
	// Output:
	// message o-1 at billing is retrying after 1m0s: card declined
	//   attempt 1 at 0s: card declined
	//   attempt 2 at 1s: card declined
}
