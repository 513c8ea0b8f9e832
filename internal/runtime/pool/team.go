package pool

import (
	"math"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/base/basics"
)

// Body is the work of a parallel loop.
type Body interface {
	// Range does items start up to end.
	Range(w *Worker, start, end int)
}

// Team is the goroutine of one call, and the helpers that the pool has assigned to it.
type Team struct {
	pool *Pool
	// parts has the caller's, then one for each possible helper. The first size of them have a thread.
	parts  []part
	size   atomic.Int32
	joined atomic.Bool
	// parked is set while the caller sleeps until a helper is done. The helper that clears it sends on unparked.
	parked   atomic.Bool
	unparked chan struct{}
	failure  atomic.Pointer[any]
	_        padding

	// The loop under way. A helper reads these only after it has claimed a range, and the loop cannot
	// end until that range is done, so a helper that comes late can do no harm.
	body                  Body
	count, grain, scratch int
	done                  <-chan struct{}
	_                     padding

	worker Worker
	// reserved is the scratch that SetScratch asked for.
	reserved int
	// issued counts the ranges that were ever put in parts.
	issued uint64
	isHost bool
	turn   turn
	poller Poller
	yields int
	// wanted and dealt are numbers of threads, and change under the pool's lock.
	wanted, dealt int
}

func newTeam(p *Pool) *Team {
	t := &Team{pool: p, parts: make([]part, p.threads), unparked: make(chan struct{}, 1)}
	for i := range t.parts {
		t.parts[i].team, t.parts[i].index = t, i
	}
	return t
}

// SetScratch sets how many bytes the loops that follow need in Worker.Scratch.
func (t *Team) SetScratch(bytes int) { t.reserved = bytes }

// Threads returns the most threads that the team can have.
func (t *Team) Threads() int { return t.pool.threads }

// Cancelled reports whether the context that the team was joined with is done. Loops may then have skipped ranges.
func (t *Team) Cancelled() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// Commit makes the team ignore its context, so that every loop from now on is finished.
func (t *Team) Commit() { t.done = nil }

// Parallel cuts count items into ranges of grain, has body do each, and returns when all are done.
// Each thread starts on its own contiguous part of the ranges, the same part from one loop to the next.
func (t *Team) Parallel(count, grain int, body Body) {
	w := &t.worker
	w.reserve(t.reserved)
	w.Resumes, w.Part, w.Last = false, 0, true
	if count <= grain {
		if t.Yield(); count > 0 {
			body.Range(w, 0, count)
		}
		return
	}
	if t.wanted == 0 {
		t.pool.mu.Lock()
		t.pool.share(t, t.pool.threads)
		t.pool.mu.Unlock()
	}
	ranges := basics.CeilDiv(count, grain)
	for next := 0; next < ranges && !t.Cancelled(); next++ {
		t.Yield()
		if size := min(int(t.size.Load()), ranges-next); size > 1 && ranges <= math.MaxInt32 {
			// A loop that is like the last leaves these in the helpers' caches.
			if wordsOf(&t.body) != wordsOf(&body) || t.count != count || t.grain != grain || t.scratch != t.reserved {
				t.body, t.count, t.grain, t.scratch = body, count, grain, t.reserved
			}
			t.distribute(next, ranges-next, size)
			return
		}
		w.Resumes, w.Last = next > 0, next == ranges-1
		body.Range(w, next*grain, min((next+1)*grain, count))
		t.yields += yieldsPerRange
	}
}

// wordsOf lets bodies be compared, even those that are functions.
func wordsOf(b *Body) [2]unsafe.Pointer { return *(*[2]unsafe.Pointer)(unsafe.Pointer(b)) }

// distribute has size threads do count ranges, from first on.
func (t *Team) distribute(first, count, size int) {
	t.issued += uint64(count)
	for i := size - 1; i >= 0; i-- { // a thread that sees its own part can then see those of its children
		t.parts[i].set(first+i*count/size, first+(i+1)*count/size)
	}
	t.parts[0].work(&t.worker, nil, len(t.parts), len(t.parts))
	t.wait()
	if t.failure.Load() != nil {
		panic(*t.failure.Swap(nil))
	}
}

// runRange keeps a panic for the caller's goroutine, where it costs one call and not the process.
func (t *Team) runRange(w *Worker, index int) {
	defer func() {
		if value := recover(); value != nil {
			t.failure.Store(new(value))
		}
	}()
	w.reserve(t.scratch)
	t.body.Range(w, index*t.grain, min((index+1)*t.grain, t.count))
}

func (t *Team) hasWork() bool {
	for i := range t.parts {
		if t.parts[i].hasWork() {
			return true
		}
	}
	return false
}

func (t *Team) isFinished() bool {
	var finished uint64
	for i := range t.parts {
		finished += t.parts[i].finished.Load()
	}
	return finished == t.issued
}

// wait returns when the ranges that helpers have claimed are done. If that takes long, a helper may have lost its
// processor, and parking gives it this one.
func (t *Team) wait() {
	const yieldsBeforeParking = 256
	for yields := 0; ; yields++ {
		for spins := 0; spins < spinsPerYield; spins += len(t.parts) {
			if t.isFinished() {
				return
			}
		}
		if yields < yieldsBeforeParking {
			runtime.Gosched()
		} else if t.parked.Store(true); !t.isFinished() || !t.parked.CompareAndSwap(true, false) {
			<-t.unparked
		}
	}
}
