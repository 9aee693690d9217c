package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/adapters"
)

// A lag is what a group has yet to finish of one partition.
type lag struct {
	partition partition
	end       int64
	open      []span // ascending and apart

	found bool      // open starts at a record
	at    time.Time // its timestamp
}

// unfinished returns the offsets under end that c does not cover.
func (c checkpoint) unfinished(end int64) (open []span) {
	from := c.position
	for _, s := range append(slices.Clip(c.finished), span{end, end}) {
		if to := min(s.from, end); from < to {
			open = append(open, span{from, to})
		}
		from = max(from, s.to)
	}
	return open
}

func (l *lag) count() (n int64) {
	for _, s := range l.open {
		n += s.to - s.from
	}
	return n
}

// settled reports whether there is no first record left to find.
func (l *lag) settled() bool { return l.found || len(l.open) == 0 }

// pass drops the offsets under next, which hold no unfinished record.
func (l *lag) pass(next int64) {
	for len(l.open) > 0 && l.open[0].to <= next {
		l.open = l.open[1:]
	}
	if len(l.open) > 0 {
		l.open[0].from = max(l.open[0].from, next)
	}
}

// meet takes in the next record of the log, and reports whether that settles l.
func (l *lag) meet(offset int64, at time.Time) bool {
	if l.pass(offset); len(l.open) > 0 && l.open[0].from == offset {
		l.found, l.at = true, at
	}
	return l.settled()
}

func total(lags []*lag) (n int64) {
	for _, l := range lags {
		n += l.count()
	}
	return n
}

func partitionBacklogs(lags []*lag) (all []adapters.PartitionBacklog) {
	for _, l := range lags {
		all = append(all, adapters.PartitionBacklog{Topic: l.partition.topic, Partition: l.partition.index, Messages: l.count(), Arrived: l.end})
	}
	return all
}

// earliest is nil if any partition's is unknown, since that may be the oldest.
func earliest(lags []*lag) (at *time.Time) {
	for _, l := range lags {
		switch {
		case len(l.open) == 0:
		case !l.found || l.at.UnixMilli() <= 0: // a record need not have a timestamp
			return nil
		case at == nil || l.at.Before(*at):
			at = &l.at
		}
	}
	return at
}

const (
	// Past a fetch's first partition, the broker leaves out a batch that is larger
	// than was asked for. So the size grows for the partitions that are left.
	firstPeek  = 16 << 10
	peekGrowth = 8
	peekRounds = 32

	// headLife is how long compaction can go unnoticed in a group that stands still.
	headLife = time.Minute
)

// A head spares later looks the fetch while a group stands still.
type head struct {
	from, first int64 // no unfinished record lies from one up to the other
	found       bool  // there is a record at first
	at, expires time.Time
}

// findHeads moves each lag up to its first record, past the ends of transactions,
// aborted records and what compaction has removed.
func (g *gauge) findHeads(ctx context.Context, group string, l layout, lags []*lag) error {
	byLeader, now := map[string][]*lag{}, time.Now()
	searches := map[*lag]head{}
	key := func(p partition) pinKey { return pinKey{group, l.topics[p.topic].id, p} }
	for _, lag := range lags {
		if lag.settled() {
			continue
		}
		h := head{from: lag.open[0].from, expires: now.Add(headLife)}
		kept, _ := g.heads.Load(key(lag.partition))
		if kept, ok := kept.(head); ok && kept.from == h.from && now.Before(kept.expires) {
			if lag.pass(kept.first); kept.found {
				lag.meet(kept.first, kept.at)
			}
			h = kept
		}
		if !lag.settled() {
			leader, _ := l.leader(lag.partition) // it has just given its offsets
			byLeader[leader.addr], searches[lag] = append(byLeader[leader.addr], lag), h
		}
	}
	var asking sync.WaitGroup
	failures := make(chan error, len(byLeader))
	for addr, lags := range byLeader {
		asking.Go(func() { failures <- g.peek(ctx, l, addr, lags) })
	}
	asking.Wait()
	for lag, h := range searches {
		if h.first, h.found, h.at = lag.end, lag.found, lag.at; len(lag.open) > 0 {
			h.first = lag.open[0].from
		}
		g.heads.Store(key(lag.partition), h)
	}
	var failure error
	for range byLeader {
		failure = cmp.Or(failure, <-failures)
	}
	return failure
}

var errTooFar = errors.New("the first unfinished records are too large or too far to read in one look")

// peek settles the lags of one broker's partitions, mostly in one request.
func (g *gauge) peek(ctx context.Context, l layout, addr string, lags []*lag) error {
	size := firstPeek
	for range peekRounds {
		req := g.cluster.newFetch(maxFetch, 0)
		for _, lag := range lags {
			leader, _ := l.leader(lag.partition)
			req.AddBlock(lag.partition.topic, lag.partition.index, lag.open[0].from, int32(size), leader.epoch)
		}
		res, err := g.cluster.fetch(ctx, addr, req)
		if err != nil {
			return err
		}
		for _, lag := range lags {
			block := res.GetBlock(lag.partition.topic, lag.partition.index)
			if block == nil {
				return errors.New("the broker is throttling fetches")
			}
			if err := codeError(block.Err); err != nil {
				return fmt.Errorf("fetching %s: %w", lag.partition, err)
			}
			lag.search(block)
		}
		if lags = slices.DeleteFunc(lags, (*lag).settled); len(lags) == 0 {
			return nil
		}
		size = min(size*peekGrowth, browseBytes)
	}
	return errTooFar
}

func (l *lag) search(block *sarama.FetchResponseBlock) {
	for batch := range committedBatches(block) {
		for record := range recordsFrom(batch, l.open[0].from) {
			if l.meet(record.offset, record.at) {
				return
			}
		}
		if l.pass(batch.LastOffset() + 1); l.settled() {
			return
		}
	}
}
