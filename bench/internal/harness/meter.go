package harness

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The metrics of every run. [Meter.Set] adds others.
const (
	Rate    = "messages/s"
	CPU     = "CPU µs/message"
	Allocs  = "allocations/message"
	Memory  = "peak MiB"
	Repeats = "repeats" // only if there were some
)

// A Result is what a child prints, as one line of "RESULT " and JSON:
//
//	RESULT {"messages":1000,"metrics":{"messages/s":52000,"CPU µs/message":9.5,"peak MiB":210}}
type Result struct {
	Messages int                `json:"messages"` // distinct ones: must be the job's
	Metrics  map[string]float64 `json:"metrics"`
}

const resultPrefix = "RESULT "

// A Meter times one run. It is safe for concurrent use.
//
// The window opens when a tenth of the messages have been handled, and closes at
// nine tenths. That leaves out connecting and joining. It also gives no credit for
// prefetching: what a client had fetched ahead when the window opened, it has to
// fetch ahead again before the window closes.
type Meter struct {
	tally       *Tally
	first, last int
	done        chan struct{}

	mu       sync.Mutex
	from, to reading
	timed    int // the messages of a call to Time
	extra    map[string]float64
}

type reading struct {
	at      time.Time
	cpu     time.Duration
	mallocs uint64
}

func read() reading {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	now := time.Now()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return reading{now, time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), memory.Mallocs}
}

// NewMeter returns a meter for the messages 0 to n-1.
func NewMeter(n int) *Meter {
	return &Meter{
		tally: NewTally(n), first: max(1, n/10), last: n - n/10,
		done: make(chan struct{}), extra: map[string]float64{},
	}
}

// Handled records that the work for a message is done. A repeat counts for nothing.
func (m *Meter) Handled(seq int) {
	count := m.tally.Add(seq)
	if count == m.first {
		m.mark(&m.from)
	}
	if count == m.last {
		m.mark(&m.to)
	}
	if count == m.tally.n {
		close(m.done)
	}
}

func (m *Meter) mark(r *reading) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timed == 0 {
		*r = read()
	}
}

// Done is closed once every message has been handled.
func (m *Meter) Done() <-chan struct{} { return m.done }

// Time makes f the window instead. All the work for that many messages must begin
// and end inside f.
func (m *Meter) Time(messages int, f func() error) error {
	m.mu.Lock()
	m.timed, m.from = messages, read()
	m.mu.Unlock()
	err := f()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.to = read()
	return err
}

// Set reports a further metric, or replaces a usual one. Its name heads a column.
func (m *Meter) Set(metric string, value float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.extra[metric] = value
}

// Rate is the messages a second in the window, once that has closed.
func (m *Meter) Rate() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.windowMessages() / m.to.at.Sub(m.from.at).Seconds()
}

func (m *Meter) windowMessages() float64 {
	if m.timed > 0 {
		return float64(m.timed)
	}
	return float64(m.last - m.first)
}

// result fails if a message was not handled, unless none was and the parent is to
// verify the run.
func (m *Meter) result(verified bool) (Result, error) {
	if !verified || m.tally.seen.Load() > 0 {
		if err := m.tally.Check(); err != nil {
			return Result{}, err
		}
	}
	peak, err := peakMiB()
	if err != nil {
		return Result{}, err
	}
	rate := m.Rate()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.to.at.After(m.from.at) {
		return Result{}, errors.New("nothing was timed: call Meter.Handled or Meter.Time")
	}
	metrics := map[string]float64{
		Rate:   rate,
		CPU:    (m.to.cpu - m.from.cpu).Seconds() * 1e6 / m.windowMessages(),
		Allocs: float64(m.to.mallocs-m.from.mallocs) / m.windowMessages(),
		Memory: peak,
	}
	if repeats := m.tally.repeats.Load(); repeats > 0 {
		metrics[Repeats] = float64(repeats)
	}
	maps.Copy(metrics, m.extra)
	return Result{m.tally.n, metrics}, nil
}

func peakMiB() (float64, error) {
	var kib float64
	if _, err := fmt.Sscan(procField("/proc/self/status", "VmHWM"), &kib); err != nil {
		return 0, fmt.Errorf("reading VmHWM, which needs Linux: %w", err)
	}
	return kib / 1024, nil
}

// procField returns the first value of a name in a file of "name: value" lines.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
