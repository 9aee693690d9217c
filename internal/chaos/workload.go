//go:build unix

package chaos

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/ferry/ferry"
	"github.com/ferry/ferry/config"
	"github.com/ferry/ferry/internal/chaos/check"
)

// A workload is the traffic of a run. The servers, processes and faults are the
// same for any.
type workload interface {
	// topology names topics and groups that begin with prefix.
	topology(prefix string) (map[string]config.Topic, map[string]config.Subscription)

	// handlers is called once in each consumer process.
	handlers(s spec, history *journal) map[string]ferry.Handler

	// prepare comes after Ferry has made its tables, and before any consumer.
	prepare(ctx context.Context, r *rig, db *pgx.Conn) error

	// publish returns once all the messages are confirmed.
	publish(ctx context.Context, r *rig, pace *pacer) error

	// collect returns the part of the history that the servers hold.
	collect(ctx context.Context, r *rig, db *pgx.Conn) ([]check.Event, error)
}

const defaultWorkload = "scripted"

var workloads = map[string]workload{defaultWorkload: scripted{}}
