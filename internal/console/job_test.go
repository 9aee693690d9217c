package console

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry/ferry/deadletter"
)

func TestEachKindOfSelectionTakesJustItsLetters(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(slices.Concat(numbered("a", 60, "is late"), numbered("b", 7, "was lost"), numbered("c", 5, "is odd"))...)
		group := s.get("/letters/billing").all(`\?(group=\w+)"`)[0]
		job := s.dryRun("replay", group).says("This would replay 60 of 72 dead letters", "60 order # is late").lacks("was lost")
		s.wantLeft(72)
		s.post(job.path + "/confirm").says("Replayed 60 of 60 letters")
		s.await("/", "Retries waiting 60")

		s.post(s.dryRun("discard", "error=lost").says(`every letter with error "lost"`, "cannot be undone").path + "/confirm").says("Discarded 7 of 7")

		refs := s.get("/letters/billing").says("Discard all 5").refs() // with no second scan
		job = s.post("/dry-runs/billing?scope=ticked", "do", "discard", "letter", refs[0], "letter", refs[3]).says("discard 2 of 5")
		s.post(job.path + "/confirm")
		s.post("/scans/billing", "back", "/letters/billing").says("key-c1", "key-c2", "key-c4")
		s.wantLeft(3)

		s.get("/jobs").says("60 of 60 finished", "7 of 7 finished", "2 chosen letters")
		for _, want := range []string{
			`msg="replay began"`, "the group “order # is late”", `ids="[c0 c3]"`, "from=",
			`msg="discard finished"`, "letters=7 done=7",
		} {
			if !strings.Contains(s.logged.String(), want) {
				t.Errorf("the log lacks %s:\n%s", want, s.logged)
			}
		}
	})
}

func TestConfirmationCoversOnlyWhatTheDryRunFound(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(numbered("a", 4, "is late")...)
		s.get("/letters/billing")
		s.bury(letter("after-the-scan", "order 5 is late"))
		_, err := s.queue.Discard(s.Context(), deadletter.Filter{IDs: []string{"a3"}}, deadletter.WorkOptions{})
		s.must(err)
		job := s.dryRun("discard", "error=late").says("discard 3 of 4", "did not find 1 of the 4")

		namesake, repaired, restored := letter("namesake", "order 6 is late"), letter("a1", "order 1 is late"), letter("a3", "order 3 is late")
		namesake.Message.ID, repaired.Message.Body = "a0", []byte("mended")
		s.bury(letter("after-the-dry-run", "order 7 is late"), namesake, repaired, restored)
		s.post(job.path+"/confirm").says("Discarded 2 of 3", "did not find the other 1")
		s.wantLeft(5)
	})
}

func TestAButtonCoversNoMoreThanItsPageShowed(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(numbered("a", 200, "is late")...)
		button := s.get("/letters/billing?until=190s").says("Discard all 9…").discardAll()
		time.Sleep(2 * time.Minute)
		s.post(button, "do", "discard").says("discard 9 of 200")

		page := s.get("/letters/billing")
		s.bury(letter("new", "order 1 is late"))
		s.post("/scans/billing") // in another tab
		for _, button := range append(page.all(`action="(/dry-runs[^"]*group[^"]*)"`), page.discardAll()) {
			s.post(button, "do", "discard").is(http.StatusBadRequest).says("the list has changed")
		}
	})
}

func TestALetterWhoseKeyOrTopicWasRepairedIsNotTheOneThatWasConfirmed(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		letters := numbered("a", 2, "is late")
		s.bury(letters...)
		job := s.dryRun("discard", "")
		letters[0].IdempotencyKey = "mended"
		letters[1].Message.Topic, letters[1].BrokerTopic = "", "prod.refunds"
		s.bury(letters...)
		s.post(job.path + "/confirm").says("Discarded 0 of 2")
		s.wantLeft(2)
	})
}

func TestDryRunsPushNoChangeOutOfActivity(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(letter("a", "late"), letter("b", "lost"))
		job := s.dryRun("discard", "error=late").path
		s.post(job + "/confirm")
		first := s.dryRun("discard", "").path
		for range maxJobs {
			s.dryRun("discard", "")
		}
		s.get(job).says("Discarded 1 of 1")
		s.get(first).is(http.StatusNotFound)
	})
}

func TestIdenticalLettersAreCountedApart(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		f, twin := s.faults(), letter("a", "late")
		f.list = func(context.Context) iter.Seq2[deadletter.Letter, error] {
			return sequence([]deadletter.Letter{twin, twin}, nil)
		}
		f.replay = func(f deadletter.Filter, _ deadletter.WorkOptions) (r deadletter.Result, _ error) {
			for ; r.Read < 2; r.Read++ {
				if f.Where(&twin) {
					r.Matched++
					r.Done++
				}
			}
			return r, nil
		}
		s.dryRun("replay", "").says("replay 2 of 2")
		job := s.post("/dry-runs/billing?scope=ticked", "do", "replay", "letter", s.get("/letters/billing").refs()[0]).says("replay 1 of 2")
		s.post(job.path + "/confirm").says("Replayed 1 of 1")
		s.get("/letters/billing").says("Replay all 1…")
	})
}

func TestConfirmationIsUsedOnce(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(letter("a", "late"))
		confirm := s.dryRun("replay", "").path + "/confirm"
		var clicks sync.WaitGroup
		for range 4 {
			clicks.Go(func() { s.post(confirm) })
		}
		clicks.Wait()
		s.bury(letter("a", "late"))
		s.post(confirm).says("Replayed 1 of 1")
		if s.wantLeft(1); strings.Count(s.logged.String(), "replay began") != 1 {
			t.Error(s.logged)
		}
	})
}

func TestDryRunThatIsCancelledReplacedOrOldCannotBeConfirmed(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(letter("a", "late"))
		cancelled := s.dryRun("discard", "").path
		s.post(cancelled + "/stop")
		replaced, old := s.dryRun("discard", "").path, s.dryRun("discard", "").path
		s.post(cancelled+"/confirm").says("Nothing was changed", "cancelled")
		s.post(replaced+"/confirm").says("Nothing was changed", "took its place")
		time.Sleep(planLife + time.Second)
		s.post(old+"/confirm").says("Nothing was changed", "15 minutes")
		s.wantLeft(1)
	})
}

func TestSlipsStartNothing(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(letter("a", "late"))
		job := s.dryRun("replay", "").path
		for _, query := range []string{"do=discard", "do=discard&scope=ticked", "do=purge&scope=matching", "do=discard&scope=matching&group=none"} {
			s.post("/dry-runs/billing?"+query, "seen", s.get("/letters/billing").seen()).is(http.StatusBadRequest)
		}
		for _, rate := range []string{"0", "-1", "NaN", "Inf", "1e999", "fast"} {
			s.post(job+"/confirm", "rate", rate).is(http.StatusBadRequest).says("The rate must be")
		}
		s.get(job).says("to be confirmed")
		s.wantLeft(1)
	})
}

func TestReplayKeepsToItsRateShowsProgressAndCanBeStopped(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(numbered("a", 20, "is late")...)
		job := s.dryRun("replay", "").path
		s.post(job+"/confirm", "rate", "1").says("Replaying: 1 of 20")
		time.Sleep(5 * time.Second)
		s.get(job).says("Replaying: 6 of 20")
		s.get("/letters/billing").says("A replay is under way")
		s.post("/scans/billing").is(http.StatusConflict)
		s.dryRun("discard", "").is(http.StatusConflict)

		s.post(job+"/stop").says("stopped", "Replayed 6 of 20").lacks("context canceled")
		s.wantLeft(14)
		s.get("/letters/billing").says("Replay all 14")
	})
}

func TestShutdownStopsAJobAndLogsHowFarItCame(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(numbered("a", 20, "is late")...)
		s.post(s.dryRun("replay", "").path+"/confirm", "rate", "1")
		time.Sleep(2 * time.Second)
		s.Close()
		if log := s.logged.String(); !strings.Contains(log, `msg="replay stopped"`) || !strings.Contains(log, `done=3 cause="the console is shutting down"`) {
			t.Error(log)
		}
		s.wantLeft(17)
		s.post("/scans/billing").is(http.StatusConflict).says("shutting down")
	})
}

func TestPartialDryRunAndFailedReplayAreToldAsTheyWere(t *testing.T) {
	withSite(t, Access{}, func(s *site) {
		s.bury(numbered("a", 5, "is late")...)
		f := s.faults()
		seeOnly := func(err error, ids ...string) {
			f.replay = func(filter deadletter.Filter, opts deadletter.WorkOptions) (deadletter.Result, error) {
				filter.IDs = ids
				r, _ := s.queue.Replay(s.Context(), filter, opts)
				return r, err
			}
		}
		seeOnly(errors.New("connection refused"), "none")
		s.dryRun("replay", "").says("The dry run failed", "connection refused").lacks("/confirm")

		seeOnly(fmt.Errorf("%w: another reader", deadletter.ErrPartial), "a0", "a1", "a2")
		job := s.dryRun("replay", "").says("at most 3", "the listing is partial").path
		seeOnly(errors.New("connection reset"), "a0", "a4")
		s.post(job+"/confirm").says("incomplete", "Replayed 1 of 3", "connection reset", "send them twice")
		s.get("/letters/billing").says("Replay all 4")
		if !strings.Contains(s.logged.String(), `done=1 error="connection reset"`) {
			t.Error(s.logged)
		}
	})
}
