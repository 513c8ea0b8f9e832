package pool

import (
	"sync/atomic"
)

// part is one thread's share of a loop. It has cache lines of its own, and a thread that needs no other's
// ranges writes nothing else, so that there is no line for which all threads contend.
type part struct {
	// ranges holds the number of the next range in its low half, and the limit in its high half.
	ranges atomic.Uint64
	// finished counts the ranges that this part's thread has ever done, whichever part they came from.
	finished atomic.Uint64
	_        [len(padding{}) - 16]byte
	team     *Team
	index    int
	helper   atomic.Pointer[helper]
	_        [len(padding{}) - 24]byte
}

func (p *part) set(first, limit int) { p.ranges.Store(uint64(first) | uint64(limit)<<32) }

func (p *part) hasWork() bool {
	ranges := p.ranges.Load()
	return uint32(ranges) < uint32(ranges>>32)
}

// claim takes the first range for the part's own thread, and the last for any other.
func (p *part) claim(own bool) (int, bool) {
	for {
		ranges := p.ranges.Load()
		next, limit := uint32(ranges), uint32(ranges>>32)
		switch {
		case next >= limit:
			return 0, false
		case own && p.ranges.CompareAndSwap(ranges, ranges+1):
			return int(next), true
		case !own && p.ranges.CompareAndSwap(ranges, ranges-1<<32):
			return int(limit - 1), true
		}
	}
}

// abandon claims all the ranges that are left, and returns how many they are.
func (p *part) abandon() int {
	ranges := p.ranges.Swap(0)
	return int(uint32(ranges>>32) - uint32(ranges))
}

// wakeChildren wakes the threads of the two parts below this one in a binary tree, which do the same in turn.
func (p *part) wakeChildren() {
	parts := p.team.parts
	for i := 2*p.index + 1; i < min(2*p.index+3, len(parts)); i++ {
		if h := parts[i].helper.Load(); h != nil && !h.awake.Load() && parts[i].hasWork() {
			h.wake()
		}
	}
}

// work does this part's ranges, and then steals those of the next ones: it visits reach parts of the first ring.
// The caller, whose h is nil, visits all and leaves no range behind, so a loop never depends on a helper's coming.
func (p *part) work(w *Worker, h *helper, reach, ring int) {
	t := p.team
	finished, next := 0, -1
	for i := 0; i < reach && (h == nil || h.part.Load() == p); i++ {
		from := &t.parts[(p.index+i)%ring]
		if !from.hasWork() {
			continue
		}
		from.wakeChildren() // a thief does so too, as the part's own thread may be busy elsewhere
		for h == nil || h.part.Load() == p {
			index, claimed := from.claim(i == 0)
			if !claimed {
				break
			}
			w.Resumes, w.Part, w.Last, next = index == next, p.index, !p.hasWork(), index+1
			t.runRange(w, index)
			if finished++; t.Cancelled() {
				finished += from.abandon()
			} else if h == nil {
				t.yields += yieldsPerRange
				t.Yield()
			}
		}
	}
	if finished > 0 {
		p.finished.Add(uint64(finished))
		if t.parked.Load() && t.parked.CompareAndSwap(true, false) {
			t.unparked <- struct{}{}
		}
	}
}
