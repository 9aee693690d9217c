//go:build unix

package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/chaos/check"
)

// A journal is one process's part of the history. It has no buffer, so what was
// added outlives kill -9.
type journal struct {
	mu   sync.Mutex
	file *os.File
}

func openJournal(path string) (*journal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	return &journal{file: file}, nil
}

func (j *journal) add(events ...check.Event) error {
	data, err := encode(events)
	j.mu.Lock()
	defer j.mu.Unlock()
	_, writeErr := j.file.Write(data)
	return errors.Join(err, writeErr)
}

func (j *journal) close() error { return j.file.Close() }

// latestEvents returns what it can read of the end of a journal that is being written.
func latestEvents(path string) (events []check.Event) {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	buf := make([]byte, 8<<10)
	size, _ := file.Seek(0, io.SeekEnd)
	n, _ := file.ReadAt(buf, max(size-int64(len(buf)), 0))
	for line := range bytes.Lines(buf[:n]) {
		var e check.Event
		if json.Unmarshal(line, &e) == nil {
			events = append(events, e)
		}
	}
	return events
}

func writeEvents(path string, events []check.Event) error {
	data, err := encode(events)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func encode(events []check.Event) ([]byte, error) {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	for _, e := range events {
		if err := encoder.Encode(e); err != nil {
			return nil, err
		}
	}
	return b.Bytes(), nil
}

func stamp(t time.Time) check.Time { return check.Time(t.UnixNano()) }

func now() check.Time { return stamp(time.Now()) }
