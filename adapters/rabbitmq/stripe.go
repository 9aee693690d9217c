package rabbitmq

import (
	"hash/maphash"

	"golang.org/x/sync/errgroup"
)

// The server lets a channel have only a few commands under way to a quorum queue,
// so it stores a large chunk sooner if several channels share it.
const (
	maxStripes = 4
	minStripe  = 100 // messages, on average
)

var stripeSeed = maphash.MakeSeed()

func hashKey(key []byte) uint64 { return maphash.Bytes(stripeSeed, key) }

// storeStriped is store on several channels at once. Only a channel keeps order,
// so a key's messages share one, as do all that have no key.
func (l *lane) storeStriped(chunk []parcel) error {
	n := uint64(min(len(chunk)/minStripe, maxStripes))
	if n < 2 || !l.ready.Load() { // each stripe would wait its turn to fail to prepare
		return l.store(chunk)
	}
	var sizes [maxStripes]int
	for i := range chunk {
		sizes[chunk[i].keyHash%n]++
	}
	var stripes [maxStripes][]parcel
	for i, size := range sizes {
		stripes[i] = make([]parcel, 0, size)
	}
	for _, p := range chunk {
		stripes[p.keyHash%n] = append(stripes[p.keyHash%n], p)
	}

	var storing errgroup.Group
	for _, stripe := range stripes[:n] {
		storing.Go(func() error { return l.store(stripe) })
	}
	err := storing.Wait()

	for i := range chunk {
		stripe := &stripes[chunk[i].keyHash%n]
		chunk[i], *stripe = (*stripe)[0], (*stripe)[1:]
	}
	return err
}
