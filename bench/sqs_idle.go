package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/bench/internal/harness"
)

const (
	requestsPerMinute = "requests/minute"

	// idleLead keeps the start's requests out of the minute, and the ends of the minute
	// clear of the ends of the polls.
	idleLead = 4 * time.Second
)

// An idleWatch counts one minute of each idle subscription. It does so once, in the
// parent, while the other SQS cases run: they time nothing that it could disturb.
type idleWatch struct {
	running  sync.WaitGroup
	requests [2]int // with one topic, and with two
	errs     [2]error
}

func (w *idleWatch) benchCase() harness.Case {
	const settings = "defaults, no store; every round reports the same minute"
	return harness.Case{
		Name: "sqs-idle", Title: "SQS, an idle subscription", Setup: w.start,
		Contestants: []harness.Contestant{
			{Name: "ferry-1-topic", Settings: settings, Command: w.report(0)},
			{Name: "ferry-2-topics", Settings: settings, Command: w.report(1)},
		},
		Targets: []harness.Target{
			harness.AtMost("requests a minute, one topic", harness.Median(requestsPerMinute, "ferry-1-topic"), 8),
			harness.AtMost("requests a minute, two topics", harness.Median(requestsPerMinute, "ferry-2-topics"), 8),
		},
	}
}

// start begins the minute, unless it has begun.
func (w *idleWatch) start(ctx context.Context, job *harness.Job) error {
	for i := range w.requests {
		_, err := job.Shared(fmt.Sprint("sqs idle ", i), func(fixture *harness.Job) error {
			if err := sqsCounter(fixture); err != nil {
				return err
			}
			ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
			ended := make(chan struct{})
			fixture.Defer(func(context.Context) error {
				cancel()
				<-ended
				return nil
			})
			w.running.Go(func() {
				defer close(ended)
				w.requests[i], w.errs[i] = idleMinute(ctx, fixture, i+1)
			})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// report waits for the minute. The harness takes results only from a program's output.
func (w *idleWatch) report(i int) func(context.Context, *harness.Job) (*exec.Cmd, error) {
	return func(ctx context.Context, _ *harness.Job) (*exec.Cmd, error) {
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			w.running.Wait()
		}()
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if w.errs[i] != nil {
			return nil, w.errs[i]
		}
		line, err := json.Marshal(harness.Result{Metrics: map[string]float64{requestsPerMinute: float64(w.requests[i])}})
		return exec.CommandContext(ctx, "echo", "RESULT", string(line)), err
	}
}

func idleMinute(ctx context.Context, job *harness.Job, topics int) (requests int, err error) {
	cfg := ferryConfig(sqsBroker(job.Params[counterParam]), noStore, job, 0)
	s := cfg.Subscriptions[subscription]
	for len(s.Topics) < topics {
		s.Topics = append(s.Topics, fmt.Sprint(job.Topic, len(s.Topics)))
	}
	cfg.Subscriptions[subscription] = s
	err = withFerry(ctx, cfg, func(client *ferry.Client) error {
		if err := client.Handle(subscription, ferry.HandlerFunc(func(context.Context, *ferry.Message) error { return nil })); err != nil {
			return err
		}
		// Run ends with ctx, or when the client closes.
		stopped := make(chan error, 1)
		go func() { stopped <- client.Run(ctx) }()
		idle := func(d time.Duration) error {
			select {
			case <-time.After(d):
				return client.Health()
			case err := <-stopped:
				return cmp.Or(err, context.Canceled)
			}
		}
		if err := idle(idleLead); err != nil {
			return err
		}
		requests, err = requestsDuring(job, func() error { return idle(time.Minute) })
		return err
	})
	return requests, err
}
