package ferrytest

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	// Patience is counted in ticks, so that a pause in a debugger costs only one.
	ticks     = 20
	maxStacks = 3
)

// A bubble is a synctest bubble, and the goroutine outside it that sees it hang.
// Its channels are made outside, so a wait on one stops the bubble's clock.
type bubble struct {
	t        *testing.T // the one outside
	patience time.Duration
	progress atomic.Int64
	first    atomic.Pointer[string] // the header of the test's goroutine in a stack dump

	errands chan func()
	done    chan struct{} // of each errand
	never   chan struct{}

	mu        sync.Mutex
	abandoned bool
	out       io.Writer
}

func newBubble(t *testing.T, patience time.Duration) *bubble {
	return &bubble{
		t: t, patience: patience, out: t.Output(),
		errands: make(chan func()), done: make(chan struct{}), never: make(chan struct{}),
	}
}

// run is synctest.Test, with a failure in place of a hang or a deadlock's panic.
func (b *bubble) run(test func(*testing.T)) {
	b.t.Helper()
	defer b.abandon()
	var returned bool
	ended := make(chan string, 1)
	go func() {
		defer func() {
			if p := recover(); p == nil {
				ended <- ""
			} else if text := fmt.Sprint(p); strings.HasPrefix(text, "deadlock:") {
				ended <- text
			} else {
				panic(p)
			}
		}()
		synctest.Test(b.t, func(t *testing.T) {
			t.Helper()
			buf := make([]byte, 128)
			header, _, _ := strings.Cut(string(buf[:runtime.Stack(buf, false)]), "\n")
			b.first.Store(&header)
			test(t)
		})
		returned = true
	}()

	tick := time.NewTicker(max(b.patience/ticks, time.Millisecond))
	defer tick.Stop()
	for seen, idle := int64(-1), 0; idle < ticks; {
		select {
		case errand := <-b.errands:
			errand()
			b.done <- struct{}{}
		case deadlock := <-ended:
			if deadlock != "" && !b.t.Failed() {
				b.t.Fatalf("ferrytest: %s", b.explainDeadlock(deadlock))
			} else if !returned {
				b.t.FailNow()
			}
			return
		case <-tick.C:
			if idle++; b.progress.Load() != seen {
				seen, idle = b.progress.Load(), 0
			}
		}
	}
	// What the test closes next may touch the bubble's channels, as httptest's Close
	// does. Go then ends the process, and the test's own output is lost.
	why := b.explainHang()
	summary, _, _ := strings.Cut(why, "\n")
	fmt.Fprintf(os.Stderr, "ferrytest: %s: %s\n", b.t.Name(), summary)
	b.t.Fatalf("ferrytest: %s", why)
}

// outside runs f where the clock is real, and where a goroutine may wait on a socket.
func (b *bubble) outside(f func()) {
	b.errands <- f
	<-b.done
}

// wait returns once nothing more can happen without time passing.
func (b *bubble) wait() {
	synctest.Wait()
	b.haltIfAbandoned()
	b.progress.Add(1)
}

func (b *bubble) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abandoned = true
}

// haltIfAbandoned keeps a bubble that outlives its test from going on.
func (b *bubble) haltIfAbandoned() {
	b.mu.Lock()
	abandoned := b.abandoned
	b.mu.Unlock()
	if abandoned {
		<-b.never
	}
}

// Write adds to the test's output, for as long as there is a test.
func (b *bubble) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.abandoned {
		return len(p), nil
	}
	return b.out.Write(p)
}

func (b *bubble) explainDeadlock(text string) string {
	if strings.Contains(text, "has exited") {
		return "goroutines that the test started are still there at its end: stop them, and close what it opened, in t.Cleanup\n\n" +
			b.stacks(func(string, string) bool { return true })
	}
	return "the test waits for something that nothing will do: handlers run only once a method of the kit has been called\n\n" + b.stacks(b.isTest)
}

var blocked = regexp.MustCompile(`^goroutine \d+ \[(IO wait|sync\.|select|chan |syscall)`)

func (b *bubble) explainHang() string {
	lead := fmt.Sprintf("nothing has moved for %s of real time. ", b.patience)
	stuck := b.stacks(func(header, _ string) bool {
		return blocked.MatchString(header) && !strings.Contains(header, "(durable)")
	})
	switch {
	case strings.Contains(stuck, "net/http."):
		return lead + "The test's clock stands still while an HTTP server listens or a connection stays open: " +
			"use kit.Serve in place of httptest.NewServer, and close each response's body\n\n" + stuck
	case stuck != "":
		return lead + "The test's clock stands still while a goroutine waits on a socket, a mutex or a channel from outside Run: " +
			"put a fake in its place, or pass ferrytest.WithPatience if it is only slow\n\n" + stuck
	}
	return lead + "The test or a handler is spinning, or waits for something that nothing will do: " +
		"end that, or pass ferrytest.WithPatience if it is only slow\n\n" +
		b.stacks(func(header, stack string) bool { return b.isTest(header, stack) || isHandler(header, stack) })
}

func (b *bubble) handlerStacks() string { return b.stacks(isHandler) }

func isHandler(_, stack string) bool {
	return strings.Contains(stack, "consumer.(*subscription).protect")
}

func (b *bubble) isTest(header, _ string) bool {
	id, _, _ := strings.Cut(*b.first.Load(), "[")
	return strings.HasPrefix(header, id)
}

var bubbleName = regexp.MustCompile(`synctest bubble \d+\b`)

// stacks returns those of the first few goroutines in the bubble that keep picks.
func (b *bubble) stacks(keep func(header, stack string) bool) string {
	name := bubbleName.FindString(*b.first.Load())
	buf := make([]byte, 8<<20)
	all := strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")
	all = slices.DeleteFunc(all, func(stack string) bool {
		header, _, _ := strings.Cut(stack, "\n")
		return bubbleName.FindString(header) != name || !keep(header, stack)
	})
	return strings.Join(all[:min(len(all), maxStacks)], "\n\n")
}
