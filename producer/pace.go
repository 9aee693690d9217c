package producer

import (
	"context"
	"fmt"
	"math"

	"golang.org/x/time/rate"

	"github.com/ferry/ferry/adapters"
)

// A pace is producer.rate_limit. A nil one is no limit.
type pace struct{ limiter *rate.Limiter }

func newPace(perSecond float64) *pace {
	if perSecond == 0 {
		return nil
	}
	return &pace{rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond/10)))}
}

// turn is the most messages that go at once. Callers take one turn at a time, so
// a large call holds up a small one little.
func (p *pace) turn() int {
	if p == nil {
		return math.MaxInt
	}
	return p.limiter.Burst()
}

// wait returns nil when n messages may go, and otherwise their refusal. It does not
// wait for a turn that would come after ctx's deadline.
func (p *pace) wait(ctx, life context.Context, n int) error {
	if life.Err() != nil {
		return errClosed
	}
	if p == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	if p.limiter.WaitN(ctx, n) == nil {
		return nil
	}
	missed := fmt.Sprintf("before its turn under producer.rate_limit, %v a second", float64(p.limiter.Limit()))
	switch {
	case life.Err() != nil:
		return fmt.Errorf("%w %s", errClosed, missed)
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %w %s", ErrRateLimited, ctx.Err(), missed)
	default:
		return fmt.Errorf("%w: %w %s: allow more time, or raise the limit", ErrRateLimited, context.DeadlineExceeded, missed)
	}
}

// sendInTurn sends a batch in order, in as many parts as the rate limit asks for.
func (p *Producer) sendInTurn(ctx context.Context, batch []adapters.Outgoing) {
	var refusal error
	for len(batch) > 0 && refusal == nil {
		n := min(len(batch), p.pace.turn())
		if refusal = p.pace.wait(ctx, p.life, n); refusal != nil {
			break
		}
		if late := p.send(ctx, batch[:n]); late && ctx.Err() == nil {
			// Or a call with no deadline would wait out the timeout once for each part.
			refusal = fmt.Errorf("%w: the broker did not answer for the call's earlier messages: %w", ErrRefused, context.DeadlineExceeded)
		}
		batch = batch[n:]
	}
	for i := range batch {
		batch[i].Err = about(batch[i].Message.Topic, refusal)
	}
}
