package producer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An epoch is the messages that were accepted between two flushes. The buffer's
// lock guards it.
type epoch struct {
	pending int
	failures
	sealed   bool          // a flush has begun, so it takes no more
	done     chan struct{} // closed once it is sealed and none is pending
	reported bool
}

func (e *epoch) finish(err error) {
	if err != nil {
		e.add(err)
	}
	if e.pending--; e.pending == 0 && e.sealed {
		close(e.done)
	}
}

// failures take the same memory however many they are.
type failures struct {
	refused, unknown int
	samples          []error // the first of each kind
}

var kinds = []error{ErrRefused, ErrOutcomeUnknown, ErrTooLarge, ErrKeyStopped, ErrBlocked}

func (f *failures) add(err error) {
	if errors.Is(err, ErrRefused) {
		f.refused++
	} else {
		f.unknown++
	}
	f.sample(err)
}

func (f *failures) sample(err error) {
	for _, kind := range kinds {
		if errors.Is(err, kind) && !slices.ContainsFunc(f.samples, func(s error) bool { return errors.Is(s, kind) }) {
			f.samples = append(f.samples, err)
			return
		}
	}
}

// openEpoch needs the lock.
func (b *buffer) openEpoch() *epoch {
	if n := len(b.epochs); n == 0 || b.epochs[n-1].sealed {
		b.epochs = append(b.epochs, &epoch{done: make(chan struct{})})
	}
	return b.epochs[len(b.epochs)-1]
}

// seal begins a flush, and returns what it answers for.
func (b *buffer) seal() []*epoch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.epochs); n > 0 && !b.epochs[n-1].sealed {
		last := b.epochs[n-1]
		if last.sealed = true; last.pending == 0 {
			close(last.done)
		}
	}
	return slices.Clone(b.epochs)
}

// await reports whether the epochs were done before ctx.
func await(ctx context.Context, epochs []*epoch) bool {
	return !slices.ContainsFunc(epochs, func(e *epoch) bool { return !closedBy(ctx, e.done) })
}

// report ends a flush. The epochs that are done are forgotten, and their keys go on.
func (b *buffer) report(verb string, epochs []*epoch, gaveUp error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	sum := &flushError{verb: verb}
	for _, e := range epochs {
		sum.pending, sum.refused, sum.unknown = sum.pending+e.pending, sum.refused+e.refused, sum.unknown+e.unknown
		for _, err := range e.samples {
			sum.sample(err)
		}
		e.reported = e.pending == 0
	}
	b.epochs = slices.DeleteFunc(b.epochs, func(e *epoch) bool { return e.reported })
	maps.DeleteFunc(b.stopped, func(_ lane, s *stop) bool { return s.epoch.reported })
	if sum.pending > 0 {
		sum.samples = append(sum.samples, fmt.Errorf("%w: %w", ErrOutcomeUnknown, gaveUp))
	}
	if len(sum.samples) == 0 {
		return nil
	}
	return sum
}

// A flushError is a flush after which not every message is confirmed.
type flushError struct {
	verb    string
	pending int
	failures
}

func (e *flushError) Error() string {
	var parts []string
	for i, n := range []int{e.refused, e.unknown, e.pending} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, []string{" refused", " of unknown outcome", " still under way"}[i]))
		}
	}
	return fmt.Sprintf("%s: asynchronous publishes not confirmed: %d (%s), the first: %v",
		e.verb, e.refused+e.unknown+e.pending, strings.Join(parts, ", "), e.samples[0])
}

func (e *flushError) Unwrap() []error { return e.samples }
