package memory_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry/ferry/idempotency"
	"github.com/ferry/ferry/idempotency/memory"
	"github.com/ferry/ferry/idempotency/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) (a, b idempotency.Store) {
		s := memory.New()
		return s, s
	})
}

func TestClaimsPurgeWhatHasExpiredAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New()
		claim := func(owner int64, key string, lease time.Duration) idempotency.Status {
			batch := []idempotency.Claim{{Row: idempotency.Row{Key: key}, Token: idempotency.Token{Owner: owner, Seq: 1}, Retention: time.Minute}}
			if err := s.Renew(t.Context(), owner, lease); err != nil {
				t.Fatal(err)
			}
			if err := s.Claim(t.Context(), batch); err != nil {
				t.Fatal(err)
			}
			return batch[0].Status
		}
		claim(1, "held", 24*time.Hour)
		for i := range int64(5000) {
			claim(2+i, fmt.Sprint(i), time.Second)
			time.Sleep(time.Second)
		}
		if rows, owners := s.Size(); rows < 60 || rows > 180 || owners != 2 {
			t.Errorf("%d rows and %d owners are kept, of 60 and 2 that are live", rows, owners)
		}
		if claim(2, "held", time.Second) != idempotency.Busy {
			t.Error("a row under a running lease was purged")
		}
	})
}
