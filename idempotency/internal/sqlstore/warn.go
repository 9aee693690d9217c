package sqlstore

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"
)

// A Warner logs each message at most once a minute.
type Warner struct {
	log *slog.Logger

	mu   sync.Mutex
	last map[string]time.Time
}

// NewWarner returns a Warner for the named store. A nil log means the default.
func NewWarner(log *slog.Logger, store string) *Warner {
	return &Warner{log: cmp.Or(log, slog.Default()).With("store", store), last: map[string]time.Time{}}
}

// Warn takes a constant message.
func (w *Warner) Warn(message string, attrs ...slog.Attr) {
	w.mu.Lock()
	due := time.Since(w.last[message]) >= time.Minute
	if due {
		w.last[message] = time.Now()
	}
	w.mu.Unlock()
	if due {
		w.log.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	}
}
