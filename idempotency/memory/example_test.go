package memory_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/idempotency/memory"
)

// A service passes the store to consumer.New, or sets idempotency.store to memory://.
// These are the calls that a consumer then makes.
func Example() {
	ctx := context.Background()
	store := memory.New()
	defer store.Close()
	if err := store.Renew(ctx, 1, time.Minute); err != nil {
		panic(err)
	}

	row := idempotency.Row{Topic: "orders", Group: "billing", Key: "order-1"}
	for seq := range int64(2) { // the message comes twice
		token := idempotency.Token{Owner: 1, Seq: seq + 1}
		claims := []idempotency.Claim{{Row: row, Token: token, Retention: time.Hour}}
		if err := store.Claim(ctx, claims); err != nil {
			panic(err)
		}
		if claims[0].Status == idempotency.Duplicate {
			fmt.Println("skip", row.Key)
			continue
		}
		fmt.Println("run", row.Key)
		if err := store.Finish(ctx, []idempotency.Result{{Row: row, Token: token, Outcome: idempotency.Done, Retention: time.Hour}}); err != nil {
			panic(err)
		}
	}
	// Output:
	// run order-1
	// skip order-1
}
