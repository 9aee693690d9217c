package console

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/ferry/ferry/deadletter"
)

// A spool keeps a scan's letters out of the heap. Their heads have a file of their
// own, so that a filter reads no bodies. It is written once, and then only read.
type spool struct {
	heads, tails *scratch
	lengths      []uint32 // of the heads, in the file's order
	users        atomic.Int32
	buffer       []byte
}

// A place is where a letter is in a spool.
type place struct {
	head, tail  int64
	index, size uint32 // the size is the tail's
}

// newSpool returns a spool with one user.
func newSpool() (*spool, error) {
	heads, err := newScratch()
	if err != nil {
		return nil, err
	}
	tails, err := newScratch()
	if err != nil {
		heads.close()
		return nil, err
	}
	s := &spool{heads: heads, tails: tails}
	s.hold()
	return s, nil
}

func (s *spool) hold() { s.users.Add(1) }

func (s *spool) release() {
	if s.users.Add(-1) == 0 {
		s.heads.close()
		s.tails.close()
	}
}

func (s *spool) size() int64 { return s.heads.size + s.tails.size }

func (s *spool) add(l *deadletter.Letter) (place, error) {
	r := record{data: s.buffer[:0]}
	r.head(l)
	split := len(r.data)
	r.tail(l)
	p := place{s.heads.size, s.tails.size, uint32(len(s.lengths)), uint32(len(r.data) - split)}
	s.lengths, s.buffer = append(s.lengths, uint32(split)), r.data
	return p, cmp.Or(s.heads.write(r.data[:split]), s.tails.write(r.data[split:]))
}

// seal ends the writing. It fails if any write did.
func (s *spool) seal() error {
	s.buffer = nil
	return scratchError(cmp.Or(s.heads.out.Flush(), s.tails.out.Flush()))
}

func (s *spool) head(p place) (l deadletter.Letter, err error) {
	r := s.heads.read(p.head, s.lengths[p.index])
	r.head(&l)
	return l, r.err
}

func (s *spool) letter(p place) (deadletter.Letter, error) {
	l, err := s.head(p)
	r := s.tails.read(p.tail, p.size)
	r.tail(&l)
	return l, cmp.Or(err, r.err)
}

// match tells for each letter, by its place's index, whether f matches it.
func (s *spool) match(f deadletter.Filter) ([]bool, error) {
	if f.IsEmpty() {
		return slices.Repeat([]bool{true}, len(s.lengths)), nil
	}
	in := bufio.NewReaderSize(io.NewSectionReader(s.heads.file, 0, s.heads.size), 256<<10)
	matches, found := f.Matcher(), make([]bool, len(s.lengths))
	var l deadletter.Letter
	var data []byte
	for i, n := range s.lengths {
		data = slices.Grow(data[:0], int(n))[:n]
		_, err := io.ReadFull(in, data)
		r := record{data: data, reading: true}
		if r.head(&l); err != nil || r.err != nil {
			return nil, errors.Join(err, r.err)
		}
		found[i] = matches(&l)
	}
	return found, nil
}

// A scratch is a file that only its owner can read. It has no name, so that not
// even a kill leaves messages behind; but Windows cannot remove an open file.
type scratch struct {
	file  *os.File
	out   *bufio.Writer
	size  int64
	named bool
}

func newScratch() (*scratch, error) {
	file, err := os.CreateTemp("", "ferry-console-")
	if err != nil {
		return nil, scratchError(err)
	}
	return &scratch{file: file, out: bufio.NewWriterSize(file, 64<<10), named: os.Remove(file.Name()) != nil}, nil
}

func (s *scratch) write(data []byte) error {
	n, err := s.out.Write(data)
	s.size += int64(n)
	return scratchError(err)
}

func (s *scratch) read(offset int64, size uint32) *record {
	data := make([]byte, size)
	_, err := s.file.ReadAt(data, offset)
	return &record{data: data, reading: true, err: err}
}

func (s *scratch) close() {
	if _ = s.file.Close(); s.named { // nothing in it is wanted
		_ = os.Remove(s.file.Name())
	}
}

func scratchError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the letters need a temporary file: set TMPDIR to a folder with room: %w", err)
}
