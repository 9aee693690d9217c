package consumer

import "time"

const (
	// convoyInterval is the usual time between two batches of retry copies. A request
	// costs both ends far more than a copy in it does.
	convoyInterval = 10 * time.Millisecond

	// convoyPatience is how long a batch may be out before it counts as stuck.
	convoyPatience = 100 * time.Millisecond
)

// A convoy is the retry copies that gather for the next batch. A lone copy does not
// wait. One batch is out at a time, with a quarter of the buffer at most, and while it
// is stuck copies go alone: so a bad destination cannot tie up the buffer with good ones.
type convoy struct {
	jobs  []*job
	load  load
	hurry signal // raised when it is full

	left time.Time     // when the last batch did
	back chan struct{} // closed once that has its outcomes
}

// joinConvoy reports whether there was room for j. s.mu is held.
func (s *subscription) joinConvoy(j *job) bool {
	c := &s.convoy
	full := func() bool { return 4*c.load.messages >= s.due.limit.messages || 4*c.load.bytes >= s.due.limit.bytes }
	if full() {
		return false
	}
	if len(c.jobs) == 0 {
		c.hurry = make(signal, 1)
		hurry, left, back := c.hurry, c.left, c.back
		s.tasks.Go(func() {
			closedWithin(hurry, time.Until(left.Add(convoyInterval)))
			s.sendConvoy(back != nil && !closedWithin(back, time.Until(left.Add(convoyPatience))))
		})
	}
	c.jobs = append(c.jobs, j)
	if c.load.add(j); full() {
		c.hurry.raise()
	}
	return true
}

func (s *subscription) sendConvoy(lastIsStuck bool) {
	back := make(chan struct{})
	defer close(back)
	s.mu.Lock()
	c := &s.convoy
	jobs := c.jobs
	if c.jobs, c.load = nil, (load{}); !lastIsStuck {
		c.left, c.back = time.Now(), back
	}
	s.mu.Unlock()

	if !lastIsStuck {
		s.forwardAll(jobs, 0)
		return
	}
	for _, j := range jobs {
		s.tasks.Go(func() { s.forward(j, 0) })
	}
}
