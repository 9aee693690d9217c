package batch

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsThatArriveDuringAFlushShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var flushed [][]int
		g := New(3, 1, func(items []int) {
			flushed = append(flushed, slices.Clone(items))
			time.Sleep(time.Second)
			for i := range items {
				items[i] *= 10
			}
		})
		calls := [][]int{{1}, {2}, {3, 4}, {5, 6, 7, 8}}
		for _, items := range calls {
			go func() { _ = g.Do(t.Context(), items) }()
			synctest.Wait()
		}
		g.Wait()
		synctest.Wait()
		if want := [][]int{{1}, {2, 3, 4}, {5, 6, 7, 8}}; !reflect.DeepEqual(flushed, want) {
			t.Errorf("flushed %v, want %v", flushed, want)
		}
		if want := [][]int{{10}, {20}, {30, 40}, {50, 60, 70, 80}}; !reflect.DeepEqual(calls, want) {
			t.Errorf("results %v, want %v", calls, want)
		}
	})
}

func TestCallerThatLeavesIsNotWrittenToAndItsQueuedItemsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flushes := 0
		g := New(1, 1, func(items []int) {
			flushes++
			time.Sleep(time.Minute)
			items[0] = -1
		})
		items := []int{1}
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := g.Do(ctx, items); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			cancel()
		}
		if g.Wait(); items[0] != 1 || flushes != 1 {
			t.Errorf("items %v after %d flushes", items, flushes)
		}
	})
}
