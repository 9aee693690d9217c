package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
)

// A process in which this variable holds an order is a child.
const orderVariable = "FERRY_BENCH_ORDER"

type order struct {
	Job                    *Job
	CPUProfile, MemProfile string
}

func (s Suite) child(ctx context.Context, text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil || o.Job == nil {
		return fmt.Errorf("%s is not a job: unset it", orderVariable)
	}
	for _, c := range s.Cases {
		for _, contestant := range c.Contestants {
			if c.Name == o.Job.Case && contestant.Name == o.Job.Contestant {
				return o.run(ctx, contestant)
			}
		}
	}
	return fmt.Errorf("%s has no contestant %s", o.Job.Case, o.Job.Contestant)
}

func (o order) run(ctx context.Context, c Contestant) error {
	if o.CPUProfile != "" {
		file, err := os.Create(o.CPUProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if o.MemProfile != "" {
		runtime.MemProfileRate = 16 << 10
	}
	meter := NewMeter(o.Job.Messages)
	runErr := c.Run(ctx, o.Job, meter)
	result, err := meter.result(c.Verify != nil)
	if err := errors.Join(runErr, err, writeAllocs(o.MemProfile)); err != nil {
		return err
	}
	line, err := json.Marshal(result)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s%s\n", resultPrefix, line)
	return err
}

func writeAllocs(path string) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	runtime.GC() // the profile is as of the last collection
	return errors.Join(pprof.Lookup("allocs").WriteTo(file, 0), file.Close())
}

func parseResult(output string, messages int) (r Result, err error) {
	for line := range strings.Lines(output) {
		text, ok := strings.CutPrefix(line, resultPrefix)
		if !ok {
			continue
		}
		if err := json.Unmarshal([]byte(text), &r); err != nil {
			return r, fmt.Errorf("the result line: %w", err)
		}
		if r.Messages != messages {
			return r, fmt.Errorf("%d of %d messages were handled", r.Messages, messages)
		}
		return r, nil
	}
	return r, errors.New("the child printed no result line")
}
