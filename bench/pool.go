package main

import "sync"

// inParallel has some goroutines handle what comes from in, until it is closed. It
// gives each item to finished in order, once it and all before it have been handled,
// as a commit or a multiple ack needs.
func inParallel[T any](in <-chan T, goroutines int, handle, finished func(T)) {
	type slot struct {
		item    T
		running sync.WaitGroup
	}
	work, order := make(chan *slot, goroutines), make(chan *slot, 8*goroutines)
	for range goroutines {
		go func() {
			for s := range work {
				handle(s.item)
				s.running.Done()
			}
		}()
	}
	go func() {
		defer close(work)
		defer close(order)
		for item := range in {
			s := &slot{item: item}
			s.running.Add(1)
			order <- s
			work <- s
		}
	}()
	for s := range order {
		s.running.Wait()
		finished(s.item)
	}
}
