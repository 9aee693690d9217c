// Package quiet keeps a storm of failures from flooding a log.
package quiet

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	burst    = 20
	interval = time.Second
)

// Logger returns a logger that lets each message through 20 times, and from then on
// once a second. A line that follows some that were dropped counts them, as
// "suppressed". Messages must be constants: what varies goes in attributes.
func Logger(log *slog.Logger) *slog.Logger {
	return slog.New(&handler{log.Handler(), &limits{byMessage: map[string]*limit{}}})
}

type handler struct {
	slog.Handler
	limits *limits
}

type limits struct {
	mu        sync.Mutex
	byMessage map[string]*limit
}

type limit struct {
	*rate.Limiter
	dropped int
}

func (l *limits) pass(message string) (dropped int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.byMessage[message]
	if m == nil {
		m = &limit{Limiter: rate.NewLimiter(rate.Every(interval), burst)}
		l.byMessage[message] = m
	}
	if !m.Allow() {
		m.dropped++
		return 0, false
	}
	dropped, m.dropped = m.dropped, 0
	return dropped, true
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	dropped, ok := h.limits.pass(r.Message)
	if !ok {
		return nil
	}
	if dropped > 0 {
		r = r.Clone()
		r.AddAttrs(slog.Int("suppressed", dropped))
	}
	return h.Handler.Handle(ctx, r)
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.Handler.WithAttrs(attrs), h.limits}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{h.Handler.WithGroup(name), h.limits}
}
