package outbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ferry/ferry/message"
	"github.com/ferry/ferry/producer"
)

func TestAddRefusesATopicThatThePolicyWouldNotLetTheRelayPublish(t *testing.T) {
	r := newSQLite(t)
	cfg := r.cfg
	cfg.Broker, cfg.Policy = "memory://", filepath.Join(t.TempDir(), "policy.yaml")
	r.must(os.WriteFile(cfg.Policy, []byte("version: 1\nrules: [{topic: 'prod.*', limits: {topology: verify}}]"), 0o600))
	o, err := Open(t.Context(), cfg, Options{})
	r.must(err)
	defer o.Close()
	tx, err := r.db.BeginTx(t.Context(), nil)
	r.must(err)
	if err := o.Add(t.Context(), tx, &message.Message{Topic: "ok"}, &message.Message{Topic: "prod.x"}); !errors.Is(err, producer.ErrRefused) {
		t.Errorf("got %v", err)
	}
	r.must(tx.Commit())
	if b, err := o.Backlog(t.Context()); err != nil || b != (Backlog{}) {
		t.Errorf("got %+v, %v", b, err)
	}
}
