package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/wire"
)

const maxChunkBytes = 4 << 20

// Import puts what [Export] wrote, edited or not, among the group's dead letters,
// each in place of the letter that has its ID. Nothing runs until it is replayed.
//
// It reads r twice, and changes nothing unless all of it is sound. After any
// other failure it is safe to import the same again.
func (q *Queue) Import(ctx context.Context, r io.ReadSeeker, opts Options) (Result, error) {
	m := &importer{queue: q, edition: newID(), written: map[identity]int{}, tally: tally{report: opts.Progress}}
	start, err := r.Seek(0, io.SeekCurrent)
	if err == nil {
		err = scan(r, m.check)
	}
	if err != nil {
		return Result{}, fmt.Errorf("nothing was imported: %w", err)
	}
	if opts.DryRun {
		return m.Result, nil
	}
	if _, err = r.Seek(start, io.SeekStart); err == nil {
		err = scan(r, func(l *Letter, line int) error { return m.add(ctx, l, line) })
	}
	if err == nil {
		err = m.flush(ctx)
	}
	if m.Done > 0 {
		if stale := q.visit(ctx, func(page adapters.Page) error { return m.replace(ctx, page) }); stale != nil {
			err = errors.Join(err, fmt.Errorf("the old letters may be listed beside the imported ones, so import again before a replay: %w", stale))
		}
	}
	return m.Result, err
}

type importer struct {
	queue   *Queue
	edition string
	tally

	batch   []adapters.Outgoing
	places  []place
	bytes   int
	written map[identity]int // how many letters the broker confirmed, by the ID in the file
}

// A place is where in the file a letter of the batch stood.
type place struct {
	id   identity
	line int
}

func (m *importer) check(l *Letter, line int) error {
	if own := m.queue.sub.Group; l.Writer == "" && l.Group != "" && l.Group != own {
		return fmt.Errorf("line %d: the letter is of the group %q, not %q: name its own subscription, or change its group", line, l.Group, own)
	}
	m.Matched++
	m.read()
	return nil
}

func (m *importer) add(ctx context.Context, l *Letter, line int) error {
	q, at := m.queue, place{identify(l.ID, ""), line}
	// Letters that were named by their content can share an ID, and must stay two.
	if l.ID == "" || m.written[at.id] > 0 || slices.ContainsFunc(m.places, func(p place) bool { return p.id == at.id }) {
		l.ID = newID()
	}
	if l.topic == "" && l.Message.Topic != "" {
		l.topic = q.cfg.Topic(l.Message.Topic).Name
	}
	state := q.fresh(l)
	state.ID, state.Edition, state.Reason, state.Writer = l.ID, m.edition, wire.Reason(l.Reason), l.Writer
	state.Attempts, state.Replays, state.Stack, state.Host, state.TraceID = l.Attempts, l.Replays, l.Stack, l.Host, l.TraceID
	for _, f := range l.History {
		state.Record(wire.Failure(f))
	}
	m.batch, m.places = append(m.batch, q.outgoing(l, adapters.ToDeadLetters, state)), append(m.places, at)
	if m.bytes += len(l.Message.Body); len(m.batch) < maxChunk && m.bytes < maxChunkBytes {
		return nil
	}
	return m.flush(ctx)
}

func (m *importer) flush(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.queue.send(ctx, m.batch)
	for i, out := range m.batch {
		if out.Err != nil {
			err = cmp.Or(err, fmt.Errorf("line %d was not imported, and the import stopped near there: %w", m.places[i].line, out.Err))
			continue
		}
		m.written[m.places[i].id]++
		m.Done++
	}
	m.batch, m.places, m.bytes = nil, nil, 0
	m.tell()
	return err
}

// replace resolves the letters of which the broker has confirmed a later edition.
func (m *importer) replace(ctx context.Context, page adapters.Page) error {
	var old []int
	for i := range page.Letters {
		l := m.queue.read(&page.Letters[i])
		id := identify(l.ID, "")
		if m.written[id] == 0 || l.edition >= m.edition {
			continue
		}
		if old = append(old, i); !l.named {
			m.written[id]-- // its twin may be an event that the file left out
		}
	}
	return resolve(ctx, page, old)
}
