package kafka

import (
	"slices"

	"github.com/ferry/ferry/adapters"
)

// A load is an amount of deliveries.
type load struct{ messages, bytes int }

func (l *load) add(d *adapters.Delivery)    { l.messages, l.bytes = l.messages+1, l.bytes+d.Size() }
func (l *load) remove(d *adapters.Delivery) { l.messages, l.bytes = l.messages-1, l.bytes-d.Size() }

func (l load) below(limit load) bool { return l.messages < limit.messages && l.bytes < limit.bytes }

// A queue holds what was fetched and not yet received, in order.
type queue struct {
	limit  load
	held   load
	chunks []chunk
}

type chunk struct {
	claim      *claim
	deliveries []adapters.Delivery
}

// hungry reports whether there is room enough to be worth a fetch.
func (q *queue) hungry() bool { return load{2 * q.held.messages, 2 * q.held.bytes}.below(q.limit) }

func (q *queue) room() load {
	return load{q.limit.messages - q.held.messages, q.limit.bytes - q.held.bytes}
}

func (q *queue) put(c *claim, deliveries []adapters.Delivery) {
	for i := range deliveries {
		q.held.add(&deliveries[i])
	}
	if len(deliveries) > 0 {
		q.chunks = append(q.chunks, chunk{c, deliveries})
	}
}

// take fills batch until maxBytes is reached, and counts those as out.
func (q *queue) take(batch []adapters.Delivery, maxBytes int) (taken load) {
	for len(q.chunks) > 0 && taken.below(load{len(batch), maxBytes}) {
		head := &q.chunks[0]
		d := &batch[taken.messages]
		*d, head.deliveries[0] = head.deliveries[0], adapters.Delivery{}
		taken.add(d)
		head.claim.out++
		if head.deliveries = head.deliveries[1:]; len(head.deliveries) == 0 {
			q.chunks = slices.Delete(q.chunks, 0, 1)
		}
	}
	q.held = load{q.held.messages - taken.messages, q.held.bytes - taken.bytes}
	return taken
}

// drop forgets a claim's deliveries. Its tracker still has them as unfinished.
func (q *queue) drop(c *claim) {
	q.chunks = slices.DeleteFunc(q.chunks, func(ch chunk) bool {
		if ch.claim != c {
			return false
		}
		for i := range ch.deliveries {
			q.held.remove(&ch.deliveries[i])
		}
		return true
	})
}
