// Package batch lets concurrent callers share one round trip: group commit.
package batch

import (
	"context"
	"slices"
	"sync"
)

// A Group gathers the items that arrive while earlier batches are in flight. It
// adds no wait when idle, and holds no goroutine then.
type Group[T any] struct {
	size  int
	flush func([]T)

	mu      sync.Mutex
	idle    int // flushes that may still start
	pending []*call[T]
	running sync.WaitGroup
}

type call[T any] struct {
	items []T // the group's own copy, so that the caller can leave early
	done  chan struct{}
}

// New returns a group that runs up to parallel flushes at once. A batch has at
// most size items, unless one call brings more: a call is never split. Flush
// writes its results into the items, and must bound its own time.
func New[T any](size, parallel int, flush func([]T)) *Group[T] {
	return &Group[T]{size: size, idle: parallel, flush: flush}
}

// Do has items flushed, in order, and copies the results back. If ctx ends
// first it returns that error, and the items may or may not be flushed.
func (g *Group[T]) Do(ctx context.Context, items []T) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := &call[T]{items: slices.Clone(items), done: make(chan struct{})}
	g.mu.Lock()
	g.pending = append(g.pending, c)
	if g.idle > 0 {
		g.idle--
		g.running.Go(g.drain)
	}
	g.mu.Unlock()

	select {
	case <-c.done:
		copy(items, c.items)
		return nil
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		if i := slices.Index(g.pending, c); i >= 0 {
			g.pending = slices.Delete(g.pending, i, i+1)
		}
		return ctx.Err()
	}
}

// Wait returns once no flush is running. No call of Do may begin beside it.
func (g *Group[T]) Wait() { g.running.Wait() }

func (g *Group[T]) drain() {
	for calls := g.take(); len(calls) > 0; calls = g.take() {
		var items []T
		for _, c := range calls {
			items = append(items, c.items...)
		}
		g.flush(items)
		for _, c := range calls {
			items = items[copy(c.items, items):]
			close(c.done)
		}
	}
}

// take removes the next batch's calls. With none left, the flusher is idle.
func (g *Group[T]) take() []*call[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	n, items := 0, 0
	for ; n < len(g.pending); n++ {
		if items += len(g.pending[n].items); n > 0 && items > g.size {
			break
		}
	}
	if n == 0 {
		g.idle++
	}
	calls := slices.Clone(g.pending[:n])
	g.pending = slices.Delete(g.pending, 0, n)
	return calls
}
