package sqlite

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/idempotency"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

func claimsOf(owner int64, keys ...string) []idempotency.Claim {
	batch := make([]idempotency.Claim, len(keys))
	for i, key := range keys {
		batch[i] = idempotency.Claim{
			Row:   idempotency.Row{Topic: "t", Group: "g", Key: key},
			Token: idempotency.Token{Owner: owner, Seq: int64(i + 1)}, Retention: time.Hour,
		}
	}
	return batch
}

// claim wants a letter for each key's status: B, G or D.
func claim(t *testing.T, s *Store, owner int64, want string, keys ...string) []idempotency.Claim {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	batch := claimsOf(owner, keys...)
	must(t, s.Renew(ctx, owner, time.Hour))
	must(t, s.Claim(ctx, batch))
	got := make([]byte, len(batch))
	for i, c := range batch {
		got[i] = "BGD"[c.Status]
	}
	if string(got) != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	return batch
}

func allDone(claims []idempotency.Claim) []idempotency.Result {
	results := make([]idempotency.Result, len(claims))
	for i, c := range claims {
		results[i] = idempotency.Result{Row: c.Row, Token: c.Token, Outcome: idempotency.Done, Retention: time.Hour}
	}
	return results
}

func tryOpen(t *testing.T, url string, topology config.Topology) (*Store, error) {
	cfg := config.Config{Topology: topology, Idempotency: config.Idempotency{Store: url}}
	s, err := Open(t.Context(), cfg, Options{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		t.Cleanup(func() { s.Close() })
	}
	return s, err
}

func open(t *testing.T, url string) *Store {
	t.Helper()
	s, err := tryOpen(t, url, "")
	must(t, err)
	return s
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}
