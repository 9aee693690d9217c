package harness

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// Every message has a body of BodySize bytes and one of Keys keys.
const (
	BodySize = 256
	Keys     = 10_000
)

// A body begins with its sequence number in this many decimal digits. The rest is
// letters, since SQS carries only text as it is.
const seqDigits = 10

var filler = sync.OnceValue(func() []byte {
	letters := make([]byte, 1<<16+BodySize)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	return letters
})

var keys = sync.OnceValue(func() (all [][]byte) {
	for i := range Keys {
		all = append(all, fmt.Appendf(nil, "key-%04d", i))
	}
	return all
})

// Key returns message seq's key, round robin. It is read-only.
func Key(seq int) []byte { return keys()[seq%Keys] }

// Body returns a new body for message seq.
func Body(seq int) []byte {
	body := make([]byte, BodySize)
	copy(body, filler()[uint16(seq*251):])
	for i := seqDigits - 1; i >= 0; i, seq = i-1, seq/10 {
		body[i] = '0' + byte(seq%10)
	}
	return body
}

// Seq returns the number that [Body] was given, or -1 for any other body.
func Seq(body []byte) (seq int) {
	if len(body) != BodySize {
		return -1
	}
	for _, digit := range body[:seqDigits] {
		if digit < '0' || digit > '9' {
			return -1
		}
		seq = seq*10 + int(digit-'0')
	}
	return seq
}

// A Tally knows which of the messages 0 to n-1 have been seen. It is safe for
// concurrent use.
type Tally struct {
	n                     int
	words                 []atomic.Uint64
	seen, repeats, strays atomic.Int64
}

// NewTally returns a tally that expects n messages.
func NewTally(n int) *Tally { return &Tally{n: n, words: make([]atomic.Uint64, n/64+1)} }

// Add returns how many distinct messages have now been seen, or 0 if seq is a
// repeat or out of range.
func (t *Tally) Add(seq int) int {
	if seq < 0 || seq >= t.n {
		t.strays.Add(1)
		return 0
	}
	bit := uint64(1) << (seq % 64)
	if t.words[seq/64].Or(bit)&bit != 0 {
		t.repeats.Add(1)
		return 0
	}
	return int(t.seen.Add(1))
}

// Check fails unless every message was seen, and no other. Repeats are allowed.
func (t *Tally) Check() error {
	if strays := t.strays.Load(); strays > 0 {
		return fmt.Errorf("%d messages were not of this run", strays)
	}
	for i := range t.words {
		if gap := bits.TrailingZeros64(^t.words[i].Load()); gap < 64 && i*64+gap < t.n {
			return fmt.Errorf("%d of %d messages are missing, the first being number %d",
				t.n-int(t.seen.Load()), t.n, i*64+gap)
		}
	}
	return nil
}
