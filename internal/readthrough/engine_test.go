package readthrough

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/entry"
	"github.com/breakwater/breakwater/internal/leaktest"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var (
	knownTag, answerTag = tag.Named("known"), tag.Named("from the answer")

	errBroken = errors.New("broken")
	broken    = Result{Kind: Failed, Err: errBroken}
)

// rig is an engine over memory, and the origin of its one key. Each load waits
// for the test to send its result.
type rig struct {
	*Engine
	t       *testing.T
	prepare func() bool
	results chan Result
	loads   atomic.Int32
	joined  atomic.Int32                // in the last flight that landed
	old     atomic.Pointer[entry.Entry] // given to the last load
}

func inRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		memory := chain.NewMemory(8<<20, time.Now().UnixMilli())
		r := &rig{Engine: New(chain.New(memory, "", nil, nil, nil)), t: t, results: make(chan Result)}
		defer r.Close()
		test(t, r)
	})
}

func (r *rig) Prepare() bool  { return r.prepare == nil || r.prepare() }
func (r *rig) Refusal() error { return nil }

func (r *rig) Landed(waiters int, _ time.Duration) { r.joined.Store(int32(waiters)) }

func (r *rig) Load(ctx context.Context, old *entry.Entry) Result {
	r.loads.Add(1)
	r.old.Store(old)
	select {
	case result := <-r.results:
		return result
	case <-ctx.Done():
		return Result{Kind: Refused, Err: ctx.Err()}
	}
}

func (r *rig) job() Job {
	return Job{Key: []byte("key"), Tags: []tag.Tag{knownTag}, Budget: new(link.Budget), Origin: r}
}

// ask starts a request, and returns when it can get no further.
func (r *rig) ask() <-chan Result { return r.askWithin(r.t.Context()) }

func (r *rig) askWithin(ctx context.Context) <-chan Result {
	later := make(chan Result, 1)
	go func() { later <- r.Do(ctx, r.job()) }()
	synctest.Wait()
	return later
}

// finish ends the load that has waited longest.
func (r *rig) finish(result Result) {
	r.results <- result
	synctest.Wait()
}

func (r *rig) refresh() {
	r.Refresh(r.job())
	synctest.Wait()
}

func (r *rig) wantLoads(want int32) {
	r.t.Helper()
	if got := r.loads.Load(); got != want {
		r.t.Fatalf("%d loads; want %d", got, want)
	}
}

func (r *rig) wantBody(later <-chan Result, body string) Result {
	r.t.Helper()
	got := <-later
	if got.Entry == nil || string(got.Entry.Body) != body {
		r.t.Fatalf("got %+v; want %q", got, body)
	}
	return got
}

func (r *rig) wantError(later <-chan Result, err error) {
	r.t.Helper()
	if got := <-later; !errors.Is(got.Err, err) {
		r.t.Fatalf("got %+v; want %v", got, err)
	}
}

// stored is due for a refresh after 50 s, fresh for a minute and kept for two.
func stored(body string) Result {
	in := func(seconds int64) int64 { return time.Now().UnixMilli() + 1000*seconds }
	return Result{Kind: Stored, Entry: &entry.Entry{
		Status: 200, Body: []byte(body), Tags: []tag.Tag{knownTag, answerTag},
		Deadlines: entry.Deadlines{Born: in(0), Refresh: in(50), Fresh: in(60), Revalidate: in(60), IfError: in(120), Keep: in(120)},
	}}
}

func TestWaitersShareOneLoadAndAreCounted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		leader, waiters := r.ask(), []<-chan Result{r.ask(), r.ask()}
		crowds := map[string]int{}
		for key, n := range r.Crowds() {
			crowds[string(key)] = n
		}
		r.finish(stored("v1"))

		if !r.wantBody(leader, "v1").Led || r.wantBody(waiters[0], "v1").Led || r.wantBody(waiters[1], "v1").Led {
			t.Error("Led is not the leader's alone")
		}
		if !maps.Equal(crowds, map[string]int{"key": 2}) || r.joined.Load() != 2 {
			t.Errorf("Crowds = %v, and %d had joined at the end; want 2", crowds, r.joined.Load())
		}
		if r.wantBody(r.ask(), "v1").Tier == chain.None {
			t.Error("a latecomer was not answered from memory")
		}
		r.wantLoads(1)
	})
}

func TestLeaderThatLeavesDoesNotFailTheOthers(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		leader, waiter := r.askWithin(ctx), r.ask()
		r.wantError(leader, context.DeadlineExceeded)
		r.finish(stored("v1"))
		r.wantBody(waiter, "v1")
		r.wantLoads(1)
	})
}

func TestInvalidatedFlightIsSupersededAndStoresNothing(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		early := r.ask()
		r.chain.Invalidate([]tag.Tag{knownTag})
		late := r.ask()
		r.wantLoads(2)
		r.finish(stored("v1"))
		r.wantBody(early, "v1")

		later := r.ask()
		r.finish(stored("v2"))
		r.wantBody(late, "v2")
		r.wantBody(later, "v2")
		r.wantLoads(2)
	})
}

func TestWaitersWhoCameAfterAnAnswersTagWasInvalidatedShareANewLoad(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		_, early := r.ask(), r.ask()
		r.chain.Invalidate([]tag.Tag{answerTag})
		late, later := r.ask(), r.ask()
		r.finish(stored("v1"))
		r.wantBody(early, "v1")
		r.finish(stored("v2"))
		r.wantBody(late, "v2")
		r.wantBody(later, "v2")
		r.wantLoads(2)
	})
}

func TestMomentaryResultIsOnlyForThoseWhoCameBeforeItsLoad(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		first, second, third := r.ask(), r.ask(), r.ask()
		for _, body := range []string{"v1", "v2"} {
			r.finish(Result{Kind: Shared, Entry: stored(body).Entry, Momentary: true})
		}
		r.wantBody(first, "v1")
		r.wantBody(second, "v2")
		r.wantBody(third, "v2")
	})
}

func TestWaiterLeadsWhenTheLeaderDeclinesOrPanics(t *testing.T) {
	for name, decline := range map[string]func() bool{
		"declines": func() bool { return false },
		"panics":   func() bool { panic("in Prepare") },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				joined := make(chan struct{})
				r.prepare = func() bool {
					<-joined
					r.prepare = nil
					return decline()
				}
				go func() {
					defer func() { _ = recover() }()
					r.Do(t.Context(), r.job())
				}()
				synctest.Wait()
				waiter := r.ask()
				close(joined)
				r.finish(stored("v1"))
				if !r.wantBody(waiter, "v1").Led {
					t.Error("the waiter did not lead")
				}
			})
		})
	}
}

func TestFailuresAreSharedAndThenRepeatedForLongerEachTime(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		for i, pause := range []time.Duration{0, time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second} {
			leader, waiter := r.ask(), r.ask()
			r.finish(broken)
			r.wantError(leader, errBroken)
			r.wantError(waiter, errBroken)
			if pause > 0 {
				time.Sleep(pause - time.Nanosecond)
				r.wantError(r.ask(), errBroken)
				r.refresh()
				time.Sleep(time.Nanosecond)
			}
			r.wantLoads(int32(i + 1))
		}
	})
}

func TestInvalidationEndsThePauseAfterFailures(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		for range 2 {
			r.ask()
			r.finish(broken)
		}
		r.chain.Invalidate([]tag.Tag{knownTag})
		r.ask()
		r.wantLoads(3)
	})
}

func TestPrivateKeyIsLoadedAloneUntilAnAnswerCanBeStored(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		_, waiter := r.ask(), r.ask()
		r.finish(Result{Kind: Private})
		for _, got := range []Result{<-waiter, <-r.ask()} {
			if got.Kind != Private || got.Led {
				t.Fatalf("got %+v; want to be told to load alone", got)
			}
		}
		r.wantLoads(1)

		go r.Alone(t.Context(), r.job())
		r.finish(stored("v1"))
		r.wantBody(r.ask(), "v1")
	})
}

func TestPrivateKeyIsForgotten(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.ask()
		r.finish(Result{Kind: Private})
		time.Sleep(memoTime)
		r.ask()
		r.wantLoads(2)
	})
}

func TestExpiredEntryOutlivesAFailureButNotANewerAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		result Result
		kept   bool
	}{
		"failed":  {broken, true},
		"refused": {Result{Kind: Refused}, true},
		"shared":  {Result{Kind: Shared, Entry: new(entry.Entry)}, false},
		"private": {Result{Kind: Private}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				r.ask()
				r.finish(stored("v1"))
				time.Sleep(time.Minute)
				r.ask()
				if old := r.old.Load(); old == nil || string(old.Body) != "v1" {
					t.Fatalf("the load was given %+v to revalidate", old)
				}
				r.finish(c.result)
				found := r.chain.Get(r.job().Key, time.Now().UnixMilli(), new(chain.Scratch))
				if kept := found.Entry != nil; kept != c.kept {
					t.Errorf("kept = %v", kept)
				}
			})
		})
	}
}

func TestRefreshLoadsOnceAndOnlyWhatIsDueOrDoubted(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.ask()
		r.finish(stored("v1"))
		r.refresh()
		r.wantLoads(1)

		time.Sleep(50 * time.Second)
		r.refresh()
		r.refresh()
		r.wantLoads(2)
		r.finish(stored("v2"))
		r.wantBody(r.ask(), "v2")

		r.chain.MarkStale()
		r.refresh()
		r.wantLoads(3)
	})
}

func TestRequestLoadsForItselfWhenTheRefreshItJoinedYields(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.refresh()
		waiter := r.ask()
		r.finish(Result{Kind: Declined})
		r.finish(stored("v1"))
		r.wantBody(waiter, "v1")
	})
}

func TestWaitersAreBounded(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		// Boarding takes a place without the goroutine that would wait in it.
		leader, id := r.ask(), digest(sha256.Sum256(r.job().Key))
		var f *flight
		for range MaxWaiters - 1 {
			if f, _, _ = r.board(id, r.job()); f == nil {
				t.Fatal("refused under the bound")
			}
		}
		r.wantError(r.ask(), ErrCrowded)
		r.finish(stored("v1"))
		<-leader
		r.wantBody(r.ask(), "v1")
	})
}

func TestCloseEndsLoadsAndStartsNoMore(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		leader, waiter := r.ask(), r.ask()
		r.Close()
		r.wantError(leader, context.Canceled)
		r.wantError(waiter, context.Canceled)
		r.refresh()
		if got := <-r.ask(); got.Kind != Private {
			t.Errorf("got %+v; want to be told to load alone", got)
		}
		r.wantLoads(1)
	})
}
