package kafka

import (
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// A flight is one fetch request, and in time its answer.
type flight struct {
	from []reader // as they were planned
	done chan struct{}
	res  *sarama.FetchResponse
	err  error
}

func (f *fetcher) newFlight(readers []reader, wait time.Duration) (_ *flight, send func()) {
	req := f.source.cluster.newFetch(f.size, wait)
	for _, r := range readers {
		req.AddBlock(r.claim.partition.topic, r.claim.partition.index, r.from, int32(f.size), r.epoch)
	}
	fl := &flight{from: readers, done: make(chan struct{})}
	return fl, func() {
		defer close(fl.done)
		fl.res, fl.err = f.source.cluster.fetch(f.life, f.addr, req)
	}
}

// answer returns the broker's answer for readers: the one that was asked for ahead,
// if the guess was right in every way, and otherwise a new one.
func (f *fetcher) answer(readers []reader, wait time.Duration) (*sarama.FetchResponse, error) {
	if ahead := f.ahead; ahead != nil {
		f.ahead = nil
		select {
		case <-ahead.done:
		default: // it does not wait for records, so only a silent broker makes this long
			if <-ahead.done; ahead.err != nil {
				return nil, ahead.err
			}
		}
		if ahead.serves(readers) {
			return ahead.res, nil
		}
	}
	fl, send := f.newFlight(readers, wait)
	send()
	return fl.res, fl.err
}

// serves refuses an answer with any error in it, which may be old news by now.
func (fl *flight) serves(readers []reader) bool {
	if fl.err != nil || len(readers) != len(fl.from) {
		return false
	}
	asked := make(map[*claim]*reader, len(readers))
	for i := range fl.from {
		asked[fl.from[i].claim] = &fl.from[i]
	}
	return !slices.ContainsFunc(readers, func(r reader) bool {
		was, block := asked[r.claim], r.blockOf(fl.res)
		return was == nil || was.lease != r.lease || was.from != r.from || was.epoch != r.epoch || block == nil || block.Err != sarama.ErrNoError
	})
}

// askAhead sends the fetch that will follow res if all of res is taken, so that the
// broker works on it while res is unpacked and handled. It does so only for a backlog.
func (f *fetcher) askAhead(readers []reader, res *sarama.FetchResponse) {
	next, more := slices.Clone(readers), false
	for i := range next {
		r := &next[i]
		block := r.blockOf(res)
		if block == nil || block.Err != sarama.ErrNoError || r.claim.topic.step > 0 {
			return
		}
		for batch := range committedBatches(block) {
			r.from = max(r.from, batch.LastOffset()+1)
		}
		more = more || r.from < block.LastStableOffset
	}
	if more {
		var send func()
		f.ahead, send = f.newFlight(next, 0)
		f.running.Go(send)
	}
}

func (r *reader) blockOf(res *sarama.FetchResponse) *sarama.FetchResponseBlock {
	return res.GetBlock(r.claim.partition.topic, r.claim.partition.index)
}
