//go:build unix

package chaos

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ferry/ferry/internal/chaos/check"
)

// margin is the [check.Plan]'s: several of Kafka's commit intervals.
const margin = 3 * time.Second

// witness has the database note each change to the dedupe table. The note commits
// with the change or not at all, and its time is a little before that commit,
// which errs against Ferry: more runs count as begun after it.
const witness = `
CREATE TABLE chaos_witness (id text NOT NULL, state text NOT NULL, at timestamptz NOT NULL);

CREATE FUNCTION chaos_witness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO chaos_witness VALUES (NEW.key, CASE
		WHEN NEW.state <> 'free' THEN NEW.state
		WHEN NEW.progress IS DISTINCT FROM OLD.progress THEN 'charged'
		ELSE 'released' END, clock_timestamp());
	RETURN NULL;
END $$;

CREATE TRIGGER chaos_witness AFTER INSERT OR UPDATE ON ferry_dedupe
	FOR EACH ROW EXECUTE FUNCTION chaos_witness()`

func (scripted) prepare(ctx context.Context, r *rig, db *pgx.Conn) error {
	if !r.NoStore {
		if _, err := db.Exec(ctx, witness); err != nil {
			return err
		}
	}
	return r.journal.add(check.Event{Plan: &check.Plan{Version: check.Version, Delays: delays, Margin: margin, NoStore: r.NoStore}})
}

func (scripted) collect(ctx context.Context, r *rig, db *pgx.Conn) ([]check.Event, error) {
	var events []check.Event
	for _, subscription := range []string{strictName, keyedName} {
		// The publisher's connection may still be coming back from the last fault.
		err := await(ctx, time.Minute, func() error {
			var letters []check.Event
			for letter, err := range r.client.DeadLetters(ctx, subscription) {
				if err != nil {
					return err
				}
				letters = append(letters, check.Event{Letter: &check.Letter{Copy: copyOf(&letter.Message), Reason: string(letter.Reason)}})
			}
			events = append(events, letters...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if r.NoStore {
		return events, nil
	}

	rows, err := db.Query(ctx, "SELECT id, state, at FROM chaos_witness")
	if err != nil {
		return nil, err
	}
	var id, state string
	var at time.Time
	_, err = pgx.ForEachRow(rows, []any{&id, &state, &at}, func() error {
		events = append(events, check.Event{Row: &check.Row{ID: id, State: check.State(state), At: stamp(at)}})
		return nil
	})
	return events, err
}
