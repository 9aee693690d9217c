// Package harness runs benchmark cases, each run in a process of its own, and
// judges their medians against targets. It knows no broker.
package harness

import (
	"context"
	"crypto/rand"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// A Case is one workload, and those who compete on it.
type Case struct {
	Name  string // for -run and for file names
	Title string

	// Setup prepares one run of any contestant, in the parent and off the clock.
	Setup func(context.Context, *Job) error

	Contestants []Contestant
	Targets     []Target
}

// A Contestant is one client at one tuning. It has Run or Command.
type Contestant struct {
	Name     string
	Settings string // for the report
	Messages int    // at -scale 1

	// Setup, if set, replaces the case's.
	Setup func(context.Context, *Job) error

	// Run is called in the child. It gives each message to [Meter.Handled], and
	// returns after [Meter.Done] once its client has closed.
	Run func(context.Context, *Job, *Meter) error

	// Command returns a program, made with [exec.CommandContext], that meters and
	// checks itself by the rules of [Meter] and prints a [Result].
	Command func(context.Context, *Job) (*exec.Cmd, error)

	// Verify checks what the run left on the servers, in the parent. A contestant
	// that only publishes needs it, having nothing to give to [Meter.Handled].
	Verify func(context.Context, *Job) error
}

// ErrSkip in the error of a Setup or a Command leaves a contestant out
// without failing the benchmark. The report gives the reason.
var ErrSkip = errors.New("skipped")

// A Job is one run of one contestant. The child gets its exported fields as Setup
// left them.
type Job struct {
	Case, Contestant string
	Messages         int

	// Name is fresh, and valid as a topic, a group, a queue or an SQL identifier.
	Name string

	// Topic is Name, unless Setup chooses one that runs share.
	Topic string

	Params map[string]string

	cleanups []func(context.Context) error
	shared   *fixtures
}

// Defer has the parent call f when the job is over, however it ends.
func (j *Job) Defer(f func(context.Context) error) { j.cleanups = append(j.cleanups, f) }

// Shared returns the name of a fixture that lasts for the whole benchmark. The
// first call with a key builds it, with a job that has j's Messages and a Name of
// its own. Only the parent may call it.
func (j *Job) Shared(key string, build func(*Job) error) (string, error) {
	if name, ok := j.shared.names[key]; ok {
		return name, nil
	}
	fixture := j.shared.newJob(j.Case, j.Contestant, j.Messages)
	j.shared.jobs = append(j.shared.jobs, fixture)
	if err := build(fixture); err != nil {
		return "", err
	}
	j.shared.names[key] = fixture.Name
	return fixture.Name, nil
}

// close has a context of its own, so that an interrupt leaves nothing behind.
func (j *Job) close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, cleanup := range slices.Backward(j.cleanups) {
		err = errors.Join(err, cleanup(ctx))
	}
	return err
}

type fixtures struct {
	names map[string]string
	jobs  []*Job
}

func (f *fixtures) newJob(caseName, contestant string, messages int) *Job {
	name := "bench" + strings.ToLower(rand.Text()[:10])
	return &Job{
		Case: caseName, Contestant: contestant, Messages: messages,
		Name: name, Topic: name, Params: map[string]string{}, shared: f,
	}
}

func (f *fixtures) close() (err error) {
	for _, job := range slices.Backward(f.jobs) {
		err = errors.Join(err, job.close())
	}
	return err
}
