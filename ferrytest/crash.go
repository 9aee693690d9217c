package ferrytest

import (
	"slices"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/idempotency"
)

// Crash is [Kit.Deliver] with the process dying at the worst moment: once the
// handler has run, and before the dedupe record and the ack. The service then
// starts again with the same handlers, and the broker delivers m a second time.
//
// So the handler runs twice with one idempotency key, unless its own transaction
// recorded the message: then the outcome is [Duplicate].
func (k *Kit) Crash(subscription string, m *ferry.Message) *Delivery {
	k.t.Helper()
	d := k.deliverAndDie(subscription, m)
	k.restart()
	return d
}

// CheckIdempotent fails the test unless m has its effect once across a [Kit.Crash].
//
// The function measures that effect, as a number of charges or a balance: the first
// run must change it, and the second must not. It may be nil if all that the
// handler does is publish. Either way, the second run must succeed, and whatever it
// publishes must have the IDs that the first gave.
func (k *Kit) CheckIdempotent(subscription string, m *ferry.Message, effect func() int) {
	k.t.Helper()
	measured := effect != nil
	if !measured {
		effect = func() int { return 0 }
	}
	k.catchUp()
	before, sentBefore := effect(), len(k.journal.published())
	d := k.deliverAndDie(subscription, m)
	once, sentOnce := effect(), k.journal.published()
	switch first := d.Attempts[len(d.Attempts)-1]; {
	case first.Err != nil:
		k.t.Fatalf("ferrytest: the check needs a message that succeeds, but the handler of %s failed: %v", subscription, first.Err)
	case measured && once == before:
		k.t.Fatalf("ferrytest: the handler of %s left the effect at %d, so the check would prove nothing: measure what it changes", subscription, once)
	case !measured && len(sentOnce) == sentBefore:
		k.t.Fatalf("ferrytest: the handler of %s published nothing, so the check would prove nothing: pass a function that measures its effect", subscription)
	}

	k.restart()
	const verdict = "ferrytest: the handler of %s is not idempotent: when message %s ran again after a crash, "
	if twice := effect(); twice != once {
		k.t.Fatalf(verdict+"its effect was repeated: %d at first, %d after one run and %d after two. "+
			"Pass idempotency.Key(ctx) to what it calls, or write in idempotency.InTx", subscription, m.ID, before, once, twice)
	}
	if d.Outcome != Done && d.Outcome != Duplicate {
		k.t.Fatalf(verdict+"it failed. Have it return nil for work that is done already\n%s", subscription, m.ID, d)
	}
	for _, again := range k.journal.published()[len(sentOnce):] {
		if !slices.ContainsFunc(sentOnce, func(m *ferry.Message) bool { return m.Topic == again.Topic && m.ID == again.ID }) {
			k.t.Fatalf(verdict+"it published to %s under a new ID, which no consumer can tell for a duplicate. "+
				"Make the ID from idempotency.Key(ctx), or use the outbox in idempotency.InTx", subscription, m.ID, again.Topic)
		}
	}
}

// deliverAndDie lets the engine go through its usual steps, while the broker and
// the store hear nothing of them. The other subscriptions are heard, as if they
// had been quicker.
func (k *Kit) deliverAndDie(subscription string, m *ferry.Message) *Delivery {
	k.t.Helper()
	k.catchUp()
	k.journal.doom(subscription)
	d := k.send(subscription, []*ferry.Message{m})[0]
	k.catchUp()
	k.stop()
	k.crashed = true
	if k.journal.doom(""); len(d.Attempts) == 0 {
		k.restart()
		k.t.Fatalf("ferrytest: the handler never ran, so there was nothing to crash: use a message that reaches it\n%s", d)
	}
	return d
}

func (k *Kit) restart() {
	k.t.Helper()
	k.crashed = false
	k.journal.begin()
	k.launch()
	k.catchUp()
}

// doom begins a subscription's last moments, or with "" ends them.
func (j *journal) doom(subscription string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.doomed, j.unstored = subscription, map[idempotency.Row]bool{}
	for _, r := range j.open {
		r.lost = false
	}
}

func (j *journal) isDoomed(subscription string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.doomed == subscription
}

func (j *journal) isUnstored(row idempotency.Row) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.unstored[row]
}
