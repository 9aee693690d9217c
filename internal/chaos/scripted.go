//go:build unix

package chaos

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/chaos/check"
	"github.com/ferry/ferry/retry"
)

// scripted is the workload in which each message says how its handler behaves.
type scripted struct{}

// Each names a topic and the subscription that reads it.
const (
	strictName = "strict"
	keyedName  = "keyed"
)

const (
	copyHeader   = "copy"
	scriptHeader = "script"

	maxKeys = 256 // of a topic

	// attemptTimeout outlasts every fault, so that only the script fails an attempt.
	attemptTimeout = 2 * time.Minute
)

// The first is shorter than any delay step, the second is one, and the third is a
// step and a rest.
var delays = []time.Duration{300 * time.Millisecond, time.Second, 2 * time.Second}

func (scripted) topology(prefix string) (map[string]config.Topic, map[string]config.Subscription) {
	topics, subscriptions := map[string]config.Topic{}, map[string]config.Subscription{}
	for name, ordering := range map[string]config.Ordering{strictName: config.OrderingStrict, keyedName: config.OrderingKey} {
		topics[name] = config.Topic{Name: prefix + "." + name, Ordered: ordering == config.OrderingStrict}
		subscriptions[name] = config.Subscription{
			Group: prefix + "." + name + ".group", Topics: []string{name}, Ordering: ordering,
			Timeout: attemptTimeout, Retry: config.Retry{Attempts: len(delays) + 1, Delays: delays},
		}
	}
	return topics, subscriptions
}

// A script is what a handler does with a message.
type script struct {
	work     time.Duration
	failures int    // how many attempts fail
	manner   string // error, panic or permanent
}

const scriptFormat = "%d %d %s"

func newScript(random *rand.Rand) script {
	s := script{manner: "error"}
	if random.IntN(100) < 5 { // slow enough for a fault to find it running
		s.work = time.Duration(100+random.IntN(400)) * time.Millisecond
	}
	switch n := random.IntN(1000); {
	case n < 30:
		s.failures = 1
	case n < 35:
		s.failures, s.manner = 1, "panic"
	case n < 45:
		s.failures = 2
	case n < 50:
		s.failures = len(delays)
	case n < 54:
		s.failures = 1 << 20
	case n < 58:
		s.failures, s.manner = 1<<20, "permanent"
	}
	return s
}

// An item is a message of the workload, which is a function of the seed and its
// number.
type item struct {
	topic, key string
	seq        int
	script     script
	body       []byte

	// echo, unless it is -1, has a duplicate of message seq-echo follow this one.
	echo int
}

func newItem(seed uint64, seq, total int) item {
	random := rand.New(rand.NewPCG(seed, uint64(seq)+1))
	it := item{topic: []string{strictName, keyedName}[random.IntN(2)], seq: seq, script: newScript(random), echo: -1}
	keys := min(max(total/100, 16), maxKeys)
	if random.IntN(20) == 0 {
		keys = 8 // busy keys, whose messages queue behind each other
	}
	it.key = "k" + strconv.Itoa(random.IntN(keys))
	it.body = make([]byte, random.IntN(300))
	for i := range it.body {
		it.body[i] = byte(random.Uint32())
	}
	if random.IntN(100) < 5 { // at once, soon or much later
		it.echo = random.IntN(min(seq+1, []int{1, 50, 3000}[random.IntN(3)]))
	}
	return it
}

func (it item) id() string { return it.topic + "-" + strconv.Itoa(it.seq) }

// message returns the nth copy of it.
func (it item) message(n int) *ferry.Message {
	return &ferry.Message{
		ID: it.id(), Topic: it.topic, Type: "chaos.scripted", Key: []byte(it.key), Body: it.body, Time: time.Now(),
		Headers: ferry.Headers{
			{Key: "twice", Value: []byte{0, 0xff, byte(it.seq)}},
			{Key: copyHeader, Value: []byte(strconv.Itoa(n))},
			{Key: scriptHeader, Value: fmt.Appendf(nil, scriptFormat, it.script.work, it.script.failures, it.script.manner)},
			{Key: "twice", Value: [][]byte{nil, {}}[it.seq%2]},
		},
	}
}

// copyOf names a message for the history. If its header is damaged, it is copy 0,
// which nobody sent.
func copyOf(m *ferry.Message) check.Copy {
	h := sha256.New()
	field := func(b []byte) { fmt.Fprintf(h, "%t %d %s", b == nil, len(b), b) }
	fmt.Fprintf(h, "%q %q %d", m.Topic, m.Type, m.Time.UnixNano())
	field(m.Key)
	field(m.Body)
	byName := func(a, b ferry.Header) int { return cmp.Compare(a.Key, b.Key) }
	for _, header := range slices.SortedStableFunc(slices.Values(m.Headers), byName) {
		field([]byte(header.Key))
		field(header.Value)
	}
	text, _ := m.Headers.Get(copyHeader)
	n, _ := strconv.Atoi(string(text))
	return check.Copy{ID: m.ID, N: n, Digest: hex.EncodeToString(h.Sum(nil)[:8])}
}

var errScripted = errors.New("the script fails this attempt")

func (scripted) handlers(s spec, history *journal) map[string]ferry.Handler {
	note := func(e check.Event) {
		if err := history.add(e); err != nil { // Ferry would recover a panic
			fmt.Fprintln(os.Stderr, "the history cannot be written:", err)
			os.Exit(1)
		}
	}
	var runs atomic.Int64
	h := ferry.HandlerFunc(func(ctx context.Context, m *ferry.Message) error {
		// The clock would be wrong for a process that was frozen on its way here.
		deadline, _ := ctx.Deadline()
		id := check.RunID{Process: s.Process, Run: runs.Add(1)}
		note(check.Event{Begin: &check.Begin{
			RunID: id, Copy: copyOf(m), Member: s.Member, Attempt: m.Attempt, At: stamp(deadline.Add(-attemptTimeout)),
			Origin: fmt.Sprintf("%d/%d/%s", m.Origin.Partition, m.Origin.Offset, m.Origin.ID),
		}})

		var sc script // if it is damaged, the digest tells
		text, _ := m.Headers.Get(scriptHeader)
		_, _ = fmt.Sscanf(string(text), scriptFormat, &sc.work, &sc.failures, &sc.manner)
		outcome, err := sc.play(ctx, m.Attempt)
		note(check.Event{End: &check.End{RunID: id, At: now(), Outcome: outcome}})
		if outcome == check.Failed && sc.manner == "panic" {
			panic(err)
		}
		return err
	})
	return map[string]ferry.Handler{strictName: h, keyedName: h}
}

func (s script) play(ctx context.Context, attempt int) (check.Outcome, error) {
	if s.work > 0 {
		if err := sleep(ctx, s.work); err != nil {
			return check.Cancelled, err
		}
	}
	switch {
	case attempt > s.failures:
		return check.Succeeded, nil
	case s.manner == "permanent":
		return check.Permanent, retry.Permanent(errScripted)
	}
	return check.Failed, errScripted
}
