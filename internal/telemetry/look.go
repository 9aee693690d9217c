package telemetry

import (
	"context"
	"sync"
	"time"
)

const (
	lookEvery = 10 * time.Second // at most
	lookWait  = time.Second      // the longest that a look holds collections up
	staleAt   = 90 * time.Second // lets a slow look serve the next collection, a minute on

	lookTimeout  = 10 * time.Second
	countTimeout = time.Minute // the first count of dead letters may read them all
)

// A look is a figure from a broker or a database. Only a collection asks for it,
// and none waits long.
type look[T any] struct {
	ask     func(context.Context) (T, error)
	timeout time.Duration
	failed  func(error) // hears the first of a run of errors

	mu      sync.Mutex
	began   time.Time
	pending chan struct{} // set while it is being asked for
	value   T
	at      time.Time // when value was asked for; zero if the last look failed
	failing bool
}

// refresh asks again if it is time to. The request ends with life at the latest.
func (l *look[T]) refresh(life context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending != nil || !l.began.IsZero() && time.Since(l.began) < lookEvery {
		return
	}
	done := make(chan struct{})
	l.began, l.pending = time.Now(), done
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(life, l.timeout)
		defer cancel()
		value, err := l.ask(ctx)
		if news := l.note(value, err); news && life.Err() == nil {
			l.failed(err)
		}
	}()
}

// note reports whether err is the first of a run.
func (l *look[T]) note(value T, err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	news := err != nil && !l.failing
	l.value, l.at, l.pending, l.failing = value, l.began, nil, err != nil
	if err != nil {
		l.at = time.Time{}
	}
	return news
}

// get returns the figure and its time, unless it is unknown or stale.
func (l *look[T]) get(ctx context.Context) (value T, at time.Time, ok bool) {
	l.mu.Lock()
	pending, began := l.pending, l.began
	l.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-time.After(lookWait - time.Since(began)):
		case <-ctx.Done():
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.at.IsZero() || time.Since(l.at) > staleAt {
		return value, at, false
	}
	return l.value, l.at, true
}
