package consumer

import "time"

// A cohort is one half of a batch that failed. Its jobs run with no others.
type cohort struct{ _ byte } // not of size zero, so that each has its own address

// dispatchBatches is dispatch for a batch handler. s.mu is held.
func (s *subscription) dispatchBatches() {
	for s.workers < s.cfg.Concurrency && s.batchIsDue() {
		if jobs := s.takeBatch(); len(jobs) > 0 {
			s.workers++
			s.tasks.Go(func() { s.workBatch(jobs) })
		}
	}
}

// batchIsDue reports whether the jobs that may start are to start now. If they
// are to wait for more, it sets the timer. A job's wait counts from its arrival,
// so a key with a backlog waits once and not for each message.
func (s *subscription) batchIsDue() bool {
	var oldest time.Time
	n := 0
	for j := range s.lanes.Queue() {
		if n++; n == s.cfg.Batch.Size || j.cohort != nil || j.suspect {
			return true
		}
		if n == 1 || j.arrived.Before(oldest) {
			oldest = j.arrived
		}
	}
	wait := s.cfg.Batch.Wait - time.Since(oldest)
	switch {
	case n == 0:
		return false
	case wait <= 0 || s.due.full() && s.due.used.messages == n: // no more can come
		return true
	case s.gathering == nil:
		s.gathering = time.AfterFunc(wait, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.dispatch()
		})
	default:
		s.gathering.Reset(wait)
	}
	return false
}

// takeBatch returns the next jobs that may run together, as active.
func (s *subscription) takeBatch() (jobs []*job) {
	for len(jobs) < s.cfg.Batch.Size {
		e := s.lanes.Peek()
		if e == nil || len(jobs) > 0 && (jobs[0].suspect || e.Value.suspect || e.Value.cohort != jobs[0].cohort) {
			break
		}
		j := s.lanes.Take().Value
		if s.withdrawn(j) {
			s.giveBack(j)
			continue
		}
		j.active = true
		jobs = append(jobs, j)
	}
	return jobs
}
