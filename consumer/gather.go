package consumer

import "time"

// A cohort is one half of a batch that failed. Its jobs run with no others.
type cohort struct{ _ byte } // not of size zero, so that each has its own address

// dispatchBatches is dispatch for a batch handler. s.mu is held.
func (s *subscription) dispatchBatches() {
	for {
		most := s.takeSlot(s.front() != nil && s.batchIsDue())
		if most == 0 {
			return
		}
		jobs := s.takeBatch(most)
		s.tasks.Go(func() { s.workBatch(jobs) })
	}
}

// batchIsDue reports whether the jobs that may start are to start now. If they
// are to wait for more, it sets the alarm. A job's wait counts from its arrival,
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
	if wait <= 0 || s.due.full() && s.due.used.messages == n { // no more can come
		return true
	}
	s.dispatchIn(wait)
	return false
}

// takeBatch returns the next jobs that may run together, as active.
func (s *subscription) takeBatch(most int) []*job {
	jobs := []*job{s.beginTurn()}
	for len(jobs) < most && !jobs[0].suspect {
		if j := s.front(); j == nil || j.suspect || j.cohort != jobs[0].cohort {
			break
		}
		jobs = append(jobs, s.beginTurn())
	}
	return jobs
}
