package sqlstore

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/ferry/ferry/config"
)

func TestOnlyMissingVersionsAreApplied(t *testing.T) {
	schema := Schema{Component: "c", Tables: []string{"t"}, Dir: "m", Migrations: fstest.MapFS{
		"m/0001_a.sql": {Data: []byte("one")}, "m/0002_b.sql": {Data: []byte("two")},
	}}
	all := []string{"t", VersionTable}
	for _, c := range []struct {
		found    Found
		topology config.Topology
		scripts  string
		refusal  string
	}{
		{Found{}, "", "one two", ""},
		{Found{1, all}, config.TopologyCreate, "two", ""},
		{Found{2, all}, config.TopologyVerify, "", ""},
		{Found{}, config.TopologyVerify, "", "missing (t, ferry_schema)"},
		{Found{1, all}, config.TopologyVerify, "", "version 1, not 2"},
		{Found{2, all[1:]}, config.TopologyCreate, "", "missing (t)"},
		{Found{3, all}, config.TopologyCreate, "", "upgrade Ferry"},
	} {
		scripts, err := schema.Pending(c.found, c.topology)
		if strings.Join(scripts, " ") != c.scripts || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %q, %v", c, scripts, err)
		}
	}
}

func TestPurgeClearsABacklogAndThenRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		defer StartPurging(NewWarner(nil, "s"), func(context.Context) (bool, error) { return calls.Add(1) < 100, nil })()
		if time.Sleep(4 * time.Second); calls.Load() != 100 {
			t.Errorf("%d batches, want 100", calls.Load())
		}
		if time.Sleep(time.Minute); calls.Load() < 103 || calls.Load() > 113 {
			t.Errorf("%d batches in an idle minute", calls.Load()-100)
		}
	})
}

func TestPurgeOutlivesFailuresAndStallsWithoutFloodingTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		calls := 0
		stop := StartPurging(NewWarner(slog.New(slog.NewTextHandler(&log, nil)), "s"), func(ctx context.Context) (bool, error) {
			if calls++; calls == 1 {
				<-ctx.Done()
			}
			return true, errors.New("down")
		})
		time.Sleep(10 * time.Minute)
		stop()
		if lines := strings.Count(log.String(), "error=down"); calls < 30 || calls > 120 || lines < 5 || lines > 10 {
			t.Errorf("%d calls and %d lines in ten minutes", calls, lines)
		}
	})
}
