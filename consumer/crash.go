package consumer

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ferry/ferry/internal/wire"
)

const (
	// suspectAfter is how many crashes a message may merely have been near.
	suspectAfter = 2

	// maxCrashes is how often a message may kill the process while running
	// alone, however many attempts it has left.
	maxCrashes = 3
)

// chargeCrash charges j for the death of a process in which it ran alone.
func (s *subscription) chargeCrash(j *job) {
	s.stateOf(j).Crashes++
	s.charge(j, &failure{text: "the process died while this message was running alone", kind: "crash"}, wire.Crashed)
}

// A gate lets through any number of ordinary jobs, of all of a consumer's
// subscriptions, or one suspect. A job holds its share until its claim has
// ended, so that a suspect's crash finds no neighbour half recorded.
type gate struct {
	shares *semaphore.Weighted

	// patience is how long a suspect holds others up. Then every suspect lets them
	// go on for as long again. Only a handler that ignores its timeout uses it up.
	patience  time.Duration
	restUntil atomic.Pointer[time.Time]
}

const allShares = math.MaxInt64

func newGate(patience time.Duration) *gate {
	return &gate{shares: semaphore.NewWeighted(allShares), patience: patience}
}

// enterGate waits for j's share, and gives up if j is withdrawn. The first job of
// a batch takes all n shares at once, since a suspect may come between any two.
func (s *subscription) enterGate(j *job, n int) bool {
	if !j.suspect && s.gate.shares.TryAcquire(int64(n)) {
		j.share = int64(n)
		return true
	}
	ctx, cancel := context.WithCancel(s.admitting)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.withdrawn(j) {
		return false
	}
	j.atGate = cancel
	s.mu.Unlock()
	entered := s.gate.wait(ctx, j, int64(n))
	s.mu.Lock()
	j.atGate = nil
	return entered
}

func (g *gate) wait(ctx context.Context, j *job, share int64) bool {
	if j.suspect {
		if until := g.restUntil.Load(); until != nil && time.Now().Before(*until) {
			return false
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.patience)
		defer cancel()
		share = allShares
	}
	switch err := g.shares.Acquire(ctx, share); {
	case err == nil:
		j.share = share
	case errors.Is(err, context.DeadlineExceeded) && j.suspect:
		g.restUntil.Store(new(time.Now().Add(g.patience)))
	}
	return j.share > 0
}

// leave does nothing for a job that did not enter, even on a nil gate.
func (g *gate) leave(j *job) {
	if j.share > 0 {
		g.shares.Release(j.share)
		j.share = 0
	}
}
