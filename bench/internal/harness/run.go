package harness

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A Suite is a whole benchmark.
type Suite struct {
	Cases []Case

	// Modules and Servers give the versions for the report.
	Modules []string
	Servers func(context.Context) map[string]string
}

type options struct {
	run, only                    *regexp.Regexp
	rounds                       int
	scale                        float64
	timeout                      time.Duration
	json, cpuProfile, memProfile string
	list                         bool
}

func parseFlags() (o options, err error) {
	run := flag.String("run", "", "run only the cases that match this `regexp`")
	only := flag.String("only", "", "run only the contestants that match this `regexp`")
	flag.IntVar(&o.rounds, "rounds", 3, "runs of each contestant")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the number of messages, up to 10; short runs are less exact")
	flag.DurationVar(&o.timeout, "timeout", 3*time.Minute, "the limit for one run, with its setup")
	flag.StringVar(&o.json, "json", "", "write the report to this `file` as JSON too")
	flag.StringVar(&o.cpuProfile, "cpuprofile", "", "write CASE.CONTESTANT.ROUND.cpu.prof into this `folder`")
	flag.StringVar(&o.memProfile, "memprofile", "", "write CASE.CONTESTANT.ROUND.mem.prof into this `folder`")
	flag.BoolVar(&o.list, "list", false, "list the cases and their contestants, and run nothing")
	flag.Parse()
	if flag.NArg() > 0 || o.rounds < 1 || !(o.scale > 0 && o.scale <= 10) {
		return o, errors.New("give flags alone, with -rounds from 1 and -scale above 0 and up to 10: see -help")
	}
	if o.run, err = regexp.Compile(*run); err != nil {
		return o, fmt.Errorf("-run: %w", err)
	}
	if o.only, err = regexp.Compile(*only); err != nil {
		return o, fmt.Errorf("-only: %w", err)
	}
	for _, folder := range []string{o.cpuProfile, o.memProfile} {
		if folder != "" {
			err = errors.Join(err, os.MkdirAll(folder, 0o755))
		}
	}
	return o, err
}

// Main is the whole command, in the parent and in its children. The report goes to
// standard output and progress to standard error. A run that fails is an error; a
// missed target is not.
func (s Suite) Main() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if text := os.Getenv(orderVariable); text != "" {
		return s.child(ctx, text)
	}
	o, err := parseFlags()
	if err != nil {
		return err
	}
	cases := o.choose(s.Cases)
	if len(cases) == 0 {
		return errors.New("-run and -only match nothing: see -list")
	}
	if o.list {
		for _, c := range cases {
			for _, contestant := range c.Contestants {
				fmt.Println(c.Name, contestant.Name)
			}
		}
		return nil
	}

	r := &report{Hardware: hardware(), Versions: moduleVersions(s.Modules), Rounds: o.rounds, Scale: o.scale}
	maps.Copy(r.Versions, s.Servers(ctx))
	shared := &fixtures{names: map[string]string{}}
	for _, c := range cases {
		if ctx.Err() == nil {
			err = errors.Join(err, o.runCase(ctx, c, r, shared))
		}
	}
	fmt.Print(r.markdown())
	return errors.Join(err, ctx.Err(), o.writeJSON(r), shared.close())
}

func (o options) choose(all []Case) (cases []Case) {
	for _, c := range all {
		c.Contestants = slices.DeleteFunc(slices.Clone(c.Contestants),
			func(c Contestant) bool { return !o.only.MatchString(c.Name) })
		if o.run.MatchString(c.Name) && len(c.Contestants) > 0 {
			cases = append(cases, c)
		}
	}
	return cases
}

func (o options) writeJSON(r *report) error {
	if o.json == "" {
		return nil
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(o.json, append(text, '\n'), 0o644)
}

// runCase interleaves the contestants, and starts each round with the next one, so
// that neither drift nor a cold server falls on one of them alone.
func (o options) runCase(ctx context.Context, c Case, r *report, shared *fixtures) (failures error) {
	out := &caseReport{Name: c.Name, Title: c.Title}
	r.Cases = append(r.Cases, out)
	for _, contestant := range c.Contestants {
		messages := max(int(float64(contestant.Messages)*o.scale), min(contestant.Messages, 100))
		out.Contestants = append(out.Contestants,
			&entry{Name: contestant.Name, Settings: contestant.Settings, Messages: messages, Metrics: map[string]summary{}})
	}
	for round := range o.rounds {
		for turn := range c.Contestants {
			i := (round + turn) % len(c.Contestants)
			contestant, e := c.Contestants[i], out.Contestants[i]
			if e.Error != "" || ctx.Err() != nil {
				continue
			}
			if contestant.Setup == nil {
				contestant.Setup = c.Setup
			}
			label, began := fmt.Sprintf("%s.%s.%d", c.Name, e.Name, round+1), time.Now()
			result, err := o.runJob(ctx, contestant, shared.newJob(c.Name, e.Name, e.Messages), label)
			fmt.Fprintf(os.Stderr, "%-40s %5.1fs  %s\n", label, time.Since(began).Seconds(), progress(result, err))
			if err == nil {
				e.add(result)
				continue
			}
			e.Error, e.Metrics = err.Error(), nil
			if !errors.Is(err, ErrSkip) {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", label, err))
			}
		}
	}
	for _, target := range c.Targets {
		out.Targets = append(out.Targets, target.judge(r, c.Name))
	}
	return failures
}

func progress(r Result, err error) string {
	if err != nil {
		return err.Error()
	}
	var parts []string
	for _, metric := range metricOrder(r.Metrics) {
		parts = append(parts, rounded(r.Metrics[metric])+" "+metric)
	}
	return strings.Join(parts, "; ")
}

func (o options) runJob(ctx context.Context, c Contestant, job *Job, label string) (result Result, err error) {
	defer func() {
		if closeErr := job.close(); closeErr != nil {
			err = errors.Join(err, fmt.Errorf("cleaning up: %w", closeErr))
		}
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, o.timeout, errors.New("the run passed -timeout"))
	defer cancel()
	if c.Setup != nil {
		if err := c.Setup(ctx, job); err != nil {
			return result, fmt.Errorf("setup: %w", err)
		}
	}
	cmd, err := o.command(ctx, c, job, label)
	if err != nil {
		return result, err
	}
	// A child that is told to stop says which messages it lacks.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay, cmd.Stderr = 10*time.Second, os.Stderr
	syscall.Sync() // so that no run pays for writing out the one before
	output, err := cmd.Output()
	if err != nil {
		return result, errors.Join(context.Cause(ctx), fmt.Errorf("the child failed: %w", err))
	}
	if result, err = parseResult(string(output), job.Messages); err != nil || c.Verify == nil {
		return result, err
	}
	return result, c.Verify(ctx, job)
}

func (o options) command(ctx context.Context, c Contestant, job *Job, label string) (*exec.Cmd, error) {
	if c.Command != nil {
		return c.Command(ctx, job)
	}
	path := func(folder, kind string) string {
		if folder == "" {
			return ""
		}
		return filepath.Join(folder, label+"."+kind+".prof")
	}
	text, err := json.Marshal(order{job, path(o.cpuProfile, "cpu"), path(o.memProfile, "mem")})
	if err != nil {
		return nil, err
	}
	// This is the running program even if its file has been rebuilt since.
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env = append(os.Environ(), orderVariable+"="+string(text))
	return cmd, nil
}
