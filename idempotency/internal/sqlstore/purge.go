package sqlstore

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

const (
	// PurgeBatch is the most rows that one purge deletes.
	PurgeBatch = 1000

	purgeInterval = 10 * time.Second
	purgeTimeout  = 30 * time.Second
)

// StartPurging calls purge at once and then now and again, until stop is
// called. Purge deletes up to [PurgeBatch] rows, and reports if there may be more.
func StartPurging(log *Warner, purge func(context.Context) (more bool, err error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			if pause := purgeOnce(ctx, log, purge); Sleep(ctx, pause) != nil {
				return
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// purgeOnce returns the pause before the next batch.
func purgeOnce(ctx context.Context, log *Warner, purge func(context.Context) (bool, error)) time.Duration {
	call, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	start := time.Now()
	more, err := purge(call)
	if err != nil && ctx.Err() == nil {
		log.Warn("could not purge expired dedupe rows, and will try again", slog.Any("error", err))
	}
	if more && err == nil {
		// Resting as long as it worked leaves the database to the claims.
		return max(time.Since(start), 5*time.Millisecond)
	}
	// The jitter keeps instances that started together apart.
	return purgeInterval/2 + rand.N(purgeInterval)
}

// Sleep returns after d, or with the error of ctx if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
