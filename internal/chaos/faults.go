//go:build unix

package chaos

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/internal/chaos/check"
	"github.com/ferry/ferry/internal/testenv"
)

// inflict begins a step after each gap, and returns once all are healed.
func (r *rig) inflict(ctx context.Context, steps []step, pace *pacer) error {
	g, ctx := errgroup.WithContext(ctx)
	latest := map[string]chan struct{}{}
	for i, s := range steps {
		before, over := latest[s.subject()], make(chan struct{})
		latest[s.subject()] = over
		g.Go(func() error {
			defer close(over)
			if err := sleep(ctx, time.Duration(i+1)*r.Gap); err != nil {
				return err
			}
			if before != nil {
				<-before
			}
			if err := r.aim(ctx, s); err != nil {
				return err
			}
			pace.faultBegan()
			f := &check.Fault{Kind: string(s.kind), From: now()}
			if err := r.strike(ctx, s, f); err != nil {
				return fmt.Errorf("fault %d, %s: %w", i+1, s.kind, err)
			}
			f.To = now()
			r.log.Printf("fault %d of %d: %s for %s", i+1, len(steps),
				strings.Join(strings.Fields(f.Kind+" "+f.Process+f.Member+" "+f.Note), " "), time.Duration(f.To-f.From).Round(time.Millisecond))
			return r.journal.add(check.Event{Fault: f})
		})
	}
	return g.Wait()
}

// aim waits a little for a handler to be running where s will strike.
func (r *rig) aim(ctx context.Context, s step) error {
	for deadline := time.Now().Add(min(r.Gap, 2*time.Second)); time.Now().Before(deadline); {
		for place, m := range r.members {
			if (s.place == everyone || s.place == place || s.kind == join) && m.busy() {
				return context.Cause(ctx)
			}
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// strike does a step and heals it, and says in f whom it struck.
func (r *rig) strike(ctx context.Context, s step, f *check.Fault) error {
	switch s.kind {
	case killBroker, restartBroker:
		return r.servers.bounceBroker(ctx, s, f)
	case killDatabase:
		return bounce(ctx, r.servers.database, "kill", "postgres", s.delay)
	case restartDatabase:
		return bounce(ctx, r.servers.database, "stop", "postgres", s.delay)
	case cutBroker, stallBroker, cutDatabase, stallDatabase:
		return r.breakLinks(ctx, s, f)
	}

	m := r.members[s.place]
	if s.kind == join {
		f.Orderly, f.Note = true, m.name
		return m.start()
	}
	f.Process = m.process.name
	switch s.kind {
	case leave:
		// Another fault may keep its last acks from the broker.
		f.Orderly = true
		return m.leave(ctx, false)
	case kill:
		m.kill()
		if err := sleep(ctx, s.delay); err != nil {
			return err
		}
		return m.start()
	default:
		if err := m.signal(syscall.SIGSTOP); err != nil {
			return err
		}
		if err := sleep(ctx, s.delay); err != nil {
			return err
		}
		return m.signal(syscall.SIGCONT)
	}
}

func (r *rig) breakLinks(ctx context.Context, s step, f *check.Fault) error {
	struck := []*links{r.links}
	for _, m := range r.members {
		struck = append(struck, m.links)
	}
	if s.place != everyone {
		m := r.members[s.place]
		f.Member, struck = m.name, []*links{m.links}
	}
	harm := (*testenv.Link).Stall
	switch {
	case s.kind == cutBroker || s.kind == cutDatabase:
		harm = (*testenv.Link).Cut
	case s.pick%2 == 0:
		harm, f.Note = (*testenv.Link).StallReplies, "(replies only)"
	}
	for _, l := range struck {
		chosen := l.broker
		if s.kind == cutDatabase || s.kind == stallDatabase {
			chosen = []*testenv.Link{l.database}
		}
		for _, link := range chosen {
			harm(link)
			defer link.Heal()
		}
	}
	return sleep(ctx, s.delay)
}

// bounce ends a server with stop or kill, and starts it again after a while.
func bounce(ctx context.Context, in *testenv.Instance, how, name string, down time.Duration) error {
	if _, err := in.Run(how, name); err != nil {
		return err
	}
	if err := sleep(ctx, down); err != nil {
		return err
	}
	_, err := in.Run("start", name)
	return err
}
