package pool

import (
	"context"
	"errors"
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"
)

type bodyFunc func(w *Worker, start, end int)

func (f bodyFunc) Range(w *Worker, start, end int) { f(w, start, end) }

var nothing = bodyFunc(func(*Worker, int, int) {})

// calls is the group of all calls in these tests.
var calls Group

func join(ctx context.Context, p *Pool) *Team {
	team, err := p.Join(ctx, &calls)
	if err != nil {
		panic(err)
	}
	return team
}

// loop runs one loop as a call of its own.
func loop(ctx context.Context, p *Pool, count int, body bodyFunc) {
	team := join(ctx, p)
	defer team.Leave()
	team.Parallel(count, 1, body)
}

// await waits for a condition that must come about. The test's own time limit catches one that does not.
func await(condition func() bool) {
	for !condition() {
		time.Sleep(100 * time.Microsecond)
	}
}

func awaitSleep(p *Pool) {
	await(func() bool { return !slices.ContainsFunc(p.helpers, func(h *helper) bool { return h.awake.Load() }) })
}

// together returns a body whose ranges end only once the given number of threads are in one.
func together(threads int, visit bodyFunc) bodyFunc {
	var arrived atomic.Int32
	return func(w *Worker, start, end int) {
		visit(w, start, end)
		arrived.Add(1)
		await(func() bool { return int(arrived.Load()) >= threads })
	}
}

// endless starts a call of one loop that lasts until the test ends.
func endless(t *testing.T, p *Pool) *Team {
	team := join(t.Context(), p)
	var running sync.WaitGroup
	var began atomic.Bool
	running.Go(func() {
		defer team.Leave()
		team.Parallel(1<<30, 1, bodyFunc(func(*Worker, int, int) {
			began.Store(true)
			time.Sleep(time.Millisecond)
		}))
	})
	t.Cleanup(running.Wait)
	await(began.Load)
	return team
}

func TestEachItemIsDoneOnceWhateverTheCallers(t *testing.T) {
	for _, c := range []struct{ threads, callers int }{{4, 1}, {4, 2}, {2, 8}, {16, 3}} {
		var group sync.WaitGroup
		for caller := range c.callers {
			group.Go(func() {
				const times, loops = 30, 10
				counts := make([]int, 101+caller)
				body := bodyFunc(func(w *Worker, start, end int) {
					own := (*int)(w.Scratch)
					for *own = start; *own < end; *own++ {
						counts[*own]++
					}
					runtime.Gosched()
				})
				for range times {
					team := join(t.Context(), Of(c.threads))
					team.SetScratch(8)
					for range loops {
						team.Parallel(len(counts), 3+caller, body)
					}
					team.Leave()
				}
				if !slices.Equal(counts, slices.Repeat([]int{times * loops}, len(counts))) {
					t.Errorf("%+v: the items were done %v times, want %d", c, counts, times*loops)
				}
			})
		}
		group.Wait()
	}
}

func TestEveryThreadKeepsItsOwnPartFromCallToCall(t *testing.T) {
	for _, threads := range []int{2, 16, 64} {
		const each = 3
		p := newPool(threads)
		var firsts [2][]*Worker
		for call := range firsts {
			firsts[call] = make([]*Worker, threads*each)
			var begun sync.Map
			awaitSleep(p)
			hold := together(threads, func(w *Worker, start, _ int) { firsts[call][start] = w })
			loop(t.Context(), p, threads*each, func(w *Worker, start, end int) {
				if _, again := begun.LoadOrStore(w, true); !again {
					hold(w, start, end)
				}
			})
		}
		for item, w := range firsts[0] {
			if (w != nil) != (item%each == 0) || w != firsts[1][item] {
				t.Fatalf("of %d threads, %p and then %p began at item %d", threads, w, firsts[1][item], item)
			}
		}
	}
}

func TestHelpersAreWokenAsATree(t *testing.T) {
	for _, threads := range []int{16, 64} {
		p := newPool(threads)
		for _, h := range p.helpers {
			h.run = func() {} // the test plays each helper
		}
		rounds, asleep := 0, slices.Clone(p.helpers)
		loop(t.Context(), p, threads, func(_ *Worker, start, _ int) {
			for wakers := 1; start == 0; rounds++ {
				awake := slices.DeleteFunc(slices.Clone(asleep), func(h *helper) bool { return !h.awake.Load() })
				asleep = slices.DeleteFunc(asleep, func(h *helper) bool { return h.awake.Load() })
				if len(awake) == 0 {
					return
				} else if len(awake) > 2*wakers {
					t.Errorf("%d threads woke %d", wakers, len(awake))
				}
				for _, h := range awake {
					h.part.Load().wakeChildren()
				}
				wakers = len(awake)
			}
		})
		if want := bits.Len(uint(threads - 1)); len(asleep) > 0 || rounds > want {
			t.Errorf("%d helpers still sleep after %d rounds, want none after %d", len(asleep), rounds, want)
		}
	}
}

func TestEachThreadReportsOnACacheLineOfItsOwn(t *testing.T) {
	const threads, line = 64, 64
	p := newPool(threads)
	team := join(t.Context(), p)
	defer team.Leave()
	team.Parallel(threads, 1, together(threads, nothing))
	lines := map[uintptr]uint64{}
	for i := range team.parts {
		lines[uintptr(unsafe.Pointer(&team.parts[i].finished))/line] += team.parts[i].finished.Load()
	}
	for _, reports := range lines {
		if reports != 1 {
			t.Fatalf("%d threads reported on one of %d lines", reports, len(lines))
		}
	}
}

func TestCallsShareTheThreadsEvenly(t *testing.T) {
	for _, threads := range []int{16, 64} {
		p := newPool(threads)
		var teams []*Team
		check := func() {
			total := 0
			for _, team := range teams {
				size := int(team.size.Load())
				if total += size; size < threads/len(teams) || size > threads/len(teams)+1 {
					t.Errorf("one of %d calls has %d of %d threads", len(teams), size, threads)
				}
			}
			if total != threads {
				t.Errorf("%d calls have %d of %d threads", len(teams), total, threads)
			}
		}
		for range threads {
			teams = append(teams, join(t.Context(), p))
			teams[len(teams)-1].Parallel(2, 1, nothing)
			check()
		}
		for len(teams) > 1 {
			teams[0].Leave()
			teams = teams[1:]
			check()
		}
	}
}

func TestAnEndlessLoopGivesUpHalfItsHelpersAndGetsThemBack(t *testing.T) {
	const threads = 16
	p := newPool(threads)
	first := endless(t, p)
	loop(t.Context(), p, threads, together(threads/2, nothing))
	meet := together(threads/2, nothing)
	if err := p.hostLoop(t.Context(), threads, 1, func(start, end int) error { meet(nil, start, end); return nil }); err != nil {
		t.Error(err)
	}
	if size := first.size.Load(); size != threads {
		t.Errorf("the call that is left has %d of %d threads", size, threads)
	}
}

func TestHelpersJoinALoopThatBeganWithoutThem(t *testing.T) {
	p := newPool(2)
	other, meet := join(t.Context(), p), together(2, nothing)
	loop(t.Context(), p, 3, func(w *Worker, start, end int) {
		if start == 0 {
			other.Leave()
		} else {
			meet(w, start, end)
		}
	})
}

func TestEndlessCallsOnEveryThreadLetAnotherRun(t *testing.T) {
	p := newPool(2)
	for range 3 {
		endless(t, p)
	}
	var done atomic.Int32
	loop(t.Context(), p, 10, func(*Worker, int, int) { done.Add(1) })
	if done.Load() != 10 {
		t.Errorf("%d of 10 ranges were done", done.Load())
	}
}

func TestTheGroupThatHasHadLeastTimeGoesFirst(t *testing.T) {
	p, busy := newPool(1), new(Group)
	running, _ := p.Join(t.Context(), busy)
	var waiting sync.WaitGroup
	var order []int
	for i, group := range []*Group{busy, busy, new(Group), busy} {
		waiting.Go(func() {
			if team, err := p.Join(t.Context(), group); err == nil {
				order = append(order, i)
				team.Leave()
			}
		})
		await(func() bool { return int(p.turns.queued.Load()) > i })
	}
	running.Leave()
	if waiting.Wait(); !slices.Equal(order, []int{2, 0, 1, 3}) {
		t.Errorf("the calls ran in the order %v, want the other group's first", order)
	}
}

func TestAStalledThreadLosesItsOtherRanges(t *testing.T) {
	const count = 40
	for stalled := 0; stalled < count; stalled += count / 2 {
		var done atomic.Int32
		loop(t.Context(), Of(8), count, func(_ *Worker, start, _ int) {
			if start == stalled {
				await(func() bool { return done.Load() == count-1 })
			}
			done.Add(1)
		})
		if done.Load() != count {
			t.Errorf("%d ranges were done, want %d", done.Load(), count)
		}
	}
}

func TestIdleHelpersSleepEvenDuringACall(t *testing.T) {
	p := newPool(3)
	team := join(t.Context(), p)
	defer team.Leave()
	team.Parallel(3, 1, together(3, nothing))
	awaitSleep(p)
	team.Parallel(3, 1, together(3, nothing))
	if !team.isFinished() {
		t.Error("the loop that woke them again left ranges undone")
	}
}

func TestAWarmCallAllocatesNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(100, func() { loop(t.Context(), Of(4), 100, nothing) }); allocations > 0 {
		t.Errorf("a call made %v allocations", allocations)
	}
}

func TestAPanicReachesTheCallerAndSparesThePool(t *testing.T) {
	for range 3 {
		func() {
			defer func() {
				if got := recover(); got != "broken" {
					t.Errorf("recovered %v", got)
				}
			}()
			loop(t.Context(), Of(2), 8, func(*Worker, int, int) { panic("broken") })
		}()
	}
}

func TestCancellingSkipsRanges(t *testing.T) {
	for _, threads := range []int{1, 2} {
		ctx, cancel := context.WithCancel(t.Context())
		var done atomic.Int64
		loop(ctx, Of(threads), 1<<30, func(*Worker, int, int) {
			cancel()
			done.Add(1)
		})
		if int(done.Load()) > threads*threads {
			t.Errorf("%d threads did %d ranges", threads, done.Load())
		}
	}
}

func TestJoinGivesUpWithItsContext(t *testing.T) {
	p := newPool(1)
	defer join(t.Context(), p).Leave()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := p.Join(ctx, &calls); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
}

var sink atomic.Int64

// BenchmarkDispatch times a loop with one range of a few microseconds for each thread, and the same range alone.
func BenchmarkDispatch(b *testing.B) {
	body := bodyFunc(func(_ *Worker, start, _ int) {
		for range 2000 {
			start = start*31 + 7
		}
		if start == 0 {
			sink.Add(1)
		}
	})
	for name, count := range map[string]int{"alone": 1, "all": Of(0).Threads()} {
		b.Run(name, func(b *testing.B) {
			team := join(b.Context(), Of(0))
			defer team.Leave()
			for b.Loop() {
				team.Parallel(count, 1, body)
			}
		})
	}
}

func TestEachThreadKnowsItsPartAndItsLastRange(t *testing.T) {
	const threads, each = 3, 4
	var parts [threads * each]int
	var lasts [threads * each]bool
	// The threads go in step, so that none has time to steal.
	var arrived atomic.Int32
	loop(t.Context(), newPool(threads), threads*each, func(w *Worker, item, _ int) {
		parts[item], lasts[item] = w.Part, w.Last
		arrived.Add(1)
		await(func() bool { return int(arrived.Load()) >= threads*(item%each+1) })
	})
	for item := range parts {
		if parts[item] != item/each || lasts[item] != (item%each == each-1) {
			t.Errorf("item %d was in part %d, and last: %v", item, parts[item], lasts[item])
		}
	}
}
