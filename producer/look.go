package producer

import (
	"context"
	"sync"
	"time"
)

const (
	lookEvery   = time.Second
	lookTimeout = 5 * time.Second

	// An answer is used for lookGood, which leaves time to fetch the next without
	// making anyone wait. A look that timed out stands for longer, so that a broker
	// which never answers does not delay each publish.
	lookGood     = 2 * time.Second
	timedOutGood = 30 * time.Second
)

// A look is a question to the broker, asked only while somebody wants the answer.
type look struct {
	life     context.Context
	ask      func(context.Context) error
	patience time.Duration // for how long after it is asked a caller waits

	mu        sync.Mutex
	answer    error
	next      time.Time // when to ask again
	goodUntil time.Time
	asked     time.Time
	asking    chan struct{} // nil unless a question is out; closed by its answer
}

// get returns a recent answer, and waits for one if need be. It reports false if
// ctx or its patience ends first.
func (l *look) get(ctx context.Context) (known bool, answer error) {
	l.mu.Lock()
	now := time.Now()
	if l.asking == nil && !now.Before(l.next) && l.life.Err() == nil {
		l.asked, l.asking = now, make(chan struct{})
		go l.run()
	}
	answer, good, asking, asked := l.answer, now.Before(l.goodUntil), l.asking, l.asked
	l.mu.Unlock()
	if good || asking == nil {
		return good, answer
	}
	select {
	case <-asking:
		l.mu.Lock()
		defer l.mu.Unlock()
		return true, l.answer
	case <-time.After(l.patience - now.Sub(asked)):
	case <-ctx.Done():
	}
	return false, nil
}

func (l *look) run() {
	ctx, cancel := context.WithTimeout(l.life, lookTimeout)
	defer cancel()
	answer, good := l.ask(ctx), lookGood
	if ctx.Err() != nil {
		good = timedOutGood
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.answer, l.next, l.goodUntil = answer, now.Add(lookEvery), now.Add(good)
	close(l.asking)
	l.asking = nil
}

// wait returns once no question is out. After life has ended, none follows.
func (l *look) wait() {
	l.mu.Lock()
	asking := l.asking
	l.mu.Unlock()
	if asking != nil {
		<-asking
	}
}
