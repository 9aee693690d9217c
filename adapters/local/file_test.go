package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/message"
)

func TestAnyPathWorksAndItsFoldersAreMade(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a/b/c.db", "a b/naïve 日本.db", "what?mode=memory&x=1", "100%25#top", "it's \"@:;\".db", ":memory:"} {
		path := filepath.Join(t.TempDir(), name)
		b := open(t, billing(path))
		send(t, b, orders("a1"))
		check(t, b.Close(t.Context()))
		if found, _ := os.ReadDir(filepath.Dir(path)); len(found) != 1 || found[0].Name() != filepath.Base(name) {
			t.Errorf("%s: the folder holds %v", name, found)
		}
		expect(t, subscribe(t, open(t, billing(path))), "a1")
	}
}

func TestARelativePathIsFixedAtNew(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	b := open(t, billing(".ferry/broker.db"))
	t.Chdir(t.TempDir())
	check(t, b.Provision(t.Context()))
	_, err := os.Stat(filepath.Join(dir, ".ferry", "broker.db"))
	check(t, err)
}

func TestAURLWithoutAFileIsAProblem(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"local://" + t.TempDir() + "/new/", "local://a\x00b", "memory://"} {
		b := open(t, config.Config{Broker: url})
		for _, err := range []error{b.Check(), b.Provision(t.Context())} {
			if !errors.As(err, new(*config.Problem)) {
				t.Errorf("%q: %v", url, err)
			}
		}
	}
}

func TestAFileThatIsNoDatabaseIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"hello\n", strings.Repeat("broker: local://ferry.yaml\n", 100)} {
		path := newPath(t)
		check(t, os.WriteFile(path, []byte(text), 0o600))
		b, batch := open(t, billing(path)), orders("a1")
		wantError(t, b.Provision(t.Context()), path, "not a SQLite database")
		if b.Send(t.Context(), batch); !errors.Is(batch[0].Err, adapters.ErrRefused) {
			t.Errorf("Send: %v", batch[0].Err)
		}
		if after, _ := os.ReadFile(path); string(after) != text {
			t.Error("the file changed")
		}
		wantError(t, open(t, billing(filepath.Dir(path))).Provision(t.Context()), filepath.Dir(path), "is a folder")
		wantError(t, open(t, billing(path+"/in.db")).Provision(t.Context()), path, "not a directory")
	}
}

func TestANewerFileIsRefused(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	inspect(t, path).exec(`CREATE TABLE ferry_broker (version); INSERT INTO ferry_broker VALUES (2)`)
	b := open(t, billing(path))
	wantError(t, b.Provision(t.Context()), path, "schema 2", "upgrade Ferry")
	_, err := letters(t, b)
	wantError(t, err, "upgrade Ferry")
}

func TestAVersion1FileIsRead(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	dump, err := os.ReadFile("testdata/v1.sql")
	check(t, err)
	inspect(t, path).exec(string(dump))
	b := open(t, billing(path))
	send(t, b, orders("a3")) // which shows that a key's lane is still the same

	s := subscribe(t, b)
	got := expect(t, s, "a1")[0]
	want := message.Message{
		ID: "a1", Topic: "orders", Type: "t", Key: []byte("a"), Time: time.Unix(1700000000, 7).UTC(),
		Headers: message.Headers{{Key: "h", Value: []byte{}}, {Key: "h"}}, Origin: message.Origin{Topic: "orders", Offset: 1},
	}
	if !reflect.DeepEqual(got.Message, want) || string(got.State) != "{}" {
		t.Errorf("got %+v", got)
	}
	ack(t, s, got)
	ack(t, s, expect(t, s, "a2")...)
	expect(t, s, "a3")
	if ids, err := letters(t, b); err != nil || !slices.Equal(ids, []string{"dead"}) {
		t.Errorf("the dead letters are %q, %v", ids, err)
	}
}

func TestVerifyingAndBrowsingMakeNoFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "new", "broker.db")
	cfg := billing(path)
	_, err := letters(t, open(t, cfg))
	wantError(t, err, path, "no broker there")
	cfg.Topology = config.TopologyVerify
	b := open(t, cfg)
	wantError(t, b.Provision(t.Context()), path, `topic "orders"`, `group "billing"`)
	if _, err := os.Stat(filepath.Dir(path)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder: %v", err)
	}
	check(t, open(t, billing(path)).Provision(t.Context()))
	check(t, b.Provision(t.Context()))
}

func TestDeadLettersOutliveTheServiceInOrder(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	var want []string
	for i := range 2*batchMessages + 1 {
		want = append(want, strconv.Itoa(i))
	}
	batch := orders(want...)
	for i := range batch {
		batch[i].Route, batch[i].Subscription = adapters.ToDeadLetters, "billing"
	}
	b := open(t, billing(path))
	send(t, b, batch)
	check(t, b.Close(t.Context()))
	if got, err := letters(t, open(t, billing(path))); err != nil || !slices.Equal(got, want) {
		t.Errorf("listed %d of %d: %v", len(got), len(want), err)
	}
}

func TestAMessageLeavesTheFileWithItsLastAck(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	audit := billing(path)
	audit.Subscriptions["billing"] = config.Subscription{Group: "audit", Topics: []string{"orders"}}
	b := open(t, billing(path))
	sources := []adapters.Source{subscribe(t, b), subscribe(t, open(t, audit))}
	send(t, b, orders("a1"))
	o := inspect(t, path)
	for i, s := range sources {
		ack(t, s, expect(t, s, "a1")...)
		check(t, s.Close(t.Context()))
		if messages, members := o.count("ferry_messages"), o.count("ferry_members"); messages != 1-i || members > 1-i {
			t.Errorf("after %d acks, %d messages and %d members are left", i+1, messages, members)
		}
	}
}

func TestADeletedFileIsReportedRatherThanWrittenTo(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	b, batch := open(t, billing(path)), orders("a1")
	s := subscribe(t, b)
	check(t, os.RemoveAll(filepath.Dir(path)))
	if b.Send(t.Context(), batch); !errors.Is(batch[0].Err, adapters.ErrRefused) {
		t.Errorf("Send: %v", batch[0].Err)
	}
	await(t, "bad health", func() bool { return s.Health() != nil })
	wantError(t, s.Health(), path, "deleted")
}

func TestAFailedTransactionStoresNothingAndStopsTheBatch(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	b, o := open(t, billing(path)), inspect(t, path)
	check(t, b.Provision(t.Context()))
	o.exec(`CREATE TRIGGER fault BEFORE INSERT ON ferry_messages WHEN instr(new.record, 'poison') BEGIN SELECT raise(ABORT, 'disk trouble'); END`)
	batch := orders(append([]string{"a1", "poison"}, slices.Repeat([]string{"a2"}, batchMessages)...)...)
	b.Send(t.Context(), batch)
	for _, out := range batch {
		if wantError(t, out.Err, "disk trouble"); !errors.Is(out.Err, adapters.ErrRefused) {
			t.Fatalf("%v is not a refusal", out.Err)
		}
	}
	send(t, b, orders("a3"))
	expect(t, subscribe(t, b), "a3")
}

func TestAFailedAckIsReportedAndRepeated(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	b, o := open(t, billing(path)), inspect(t, path)
	send(t, b, orders("a1", "a2"))
	s := subscribe(t, b)
	const fault = `CREATE TRIGGER fault BEFORE DELETE ON ferry_entries BEGIN SELECT raise(ABORT, 'disk trouble'); END`
	o.exec(fault)
	ack(t, s, expect(t, s, "a1")...)
	await(t, "bad health", func() bool { return s.Health() != nil })
	o.exec(`DROP TRIGGER fault`)
	second := expect(t, s, "a2")
	await(t, "good health", func() bool { return s.Health() == nil })

	o.exec(fault)
	ack(t, s, second...)
	wantError(t, s.Close(t.Context()), "1 acks may not have been stored", "disk trouble")
}

func TestCallsKeepTheirDeadlinesWhileTheFileIsLocked(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	b, o := open(t, billing(path)), inspect(t, path)
	s := subscribe(t, b)
	o.exec(`BEGIN IMMEDIATE`)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	batch := orders("a1")
	if b.Send(ctx, batch); !errors.Is(batch[0].Err, context.DeadlineExceeded) {
		t.Errorf("Send: %v", batch[0].Err)
	}
	check(t, s.Close(ctx))
	if _, err := letters(t, b); err != nil {
		t.Errorf("browsing: %v", err)
	}
	check(t, b.Close(t.Context()))
}

func TestConcurrentSendsShareACommit(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	b := open(t, billing(path))
	check(t, b.Provision(t.Context()))
	o := inspect(t, path)
	o.exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
	o.exec(`BEGIN IMMEDIATE`) // so that they pile up, however fast the disk
	const sends = 200
	done := make(chan error, sends)
	var started atomic.Int32
	for range sends {
		go func() {
			started.Add(1)
			batch := orders("a")
			b.Send(t.Context(), batch)
			done <- batch[0].Err
		}()
	}
	await(t, "the sends to start", func() bool { return started.Load() == sends })
	o.exec(`ROLLBACK`)
	for range sends {
		check(t, <-done)
	}
	// Each commit adds several pages to the log.
	log, err := os.Stat(path + "-wal")
	check(t, err)
	if pages := log.Size() / 4096; pages > 3*sends {
		t.Errorf("%d sends wrote %d pages", sends, pages)
	}
}
