package producer

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ferry/ferry/config"
)

func TestRateLimitCoversBothKindsOfPublishAtAnySize(t *testing.T) {
	for _, perSecond := range []float64{0.01, 1, 200} {
		inBubble(t, config.Producer{RateLimit: perSecond}, nil, func(r *rig) {
			start := time.Now()
			r.async(series("ua", 100)...)
			if time.Since(start) > 0 {
				r.Error("PublishAsync waited for its turn")
			}
			r.must(errors.Join(r.Publish(r.Context(), series("ta", 100)...), r.Flush(r.Context())))
			want := (200 - max(1, perSecond/10)) / perSecond
			if took := time.Since(start).Seconds(); len(r.stored) != 200 || took < want*0.999 || took > want*1.001 {
				r.Errorf("at %v a second, %d messages took %v s, want 200 in %v s", perSecond, len(r.stored), took, want)
			}
		})
	}
}

func TestAMessageThatGetsNoTurnIsRefused(t *testing.T) {
	inBubble(t, config.Producer{RateLimit: 1}, nil, func(r *rig) {
		failed, _ := errors.AsType[*Error](r.Publish(r.within(1500*time.Millisecond), series("ta", 4)...))
		r.must(errors.Join(failed.Results[:2]...))
		for _, err := range failed.Results[2:] {
			r.want(err, "topic t|producer.rate_limit", ErrRefused, context.DeadlineExceeded)
		}

		ctx, cancel := context.WithCancel(r.Context())
		cancelled := begin(func() error { return r.Publish(ctx, msg("tb1")) })
		cancel()
		r.want(<-cancelled, "producer.rate_limit", ErrRefused, context.Canceled)

		waiting := begin(func() error { return r.Publish(r.Context(), msg("tb2")) })
		r.async(msg("tb3"))
		r.want(r.Close(r.within(time.Millisecond)), "1 refused|producer.rate_limit", ErrRefused)
		r.want(<-waiting, "closed", ErrRefused)
		r.wantStored("ta0 ta1")
	})
}

func TestARateLimitedCallWaitsOutASilentBrokerOnce(t *testing.T) {
	inBubble(t, config.Producer{RateLimit: 1}, nil, func(r *rig) {
		r.set(faults{held: "t"})
		failed, _ := errors.AsType[*Error](r.Publish(r.Context(), series("ta", 3)...))
		r.want(failed.Results[0], "topic t", ErrOutcomeUnknown)
		r.want(failed.Results[2], "did not answer", ErrRefused)
	})
}
