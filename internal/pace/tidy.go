package pace

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// settleTime lets the work that made some garbage end, and the caches that served it expire.
	settleTime = 1500 * time.Millisecond
	// busyCycles is how many collections in that time show that a process has a use for its heap.
	busyCycles = 4
)

// ReturnGarbage hands the heap's unused memory back to the system in a moment, which a quiet process would not do for
// minutes. A busy one is left alone: it would only have to get the memory again, and the runtime trims it as it goes.
func ReturnGarbage() {
	before := cycles()
	time.AfterFunc(settleTime, func() {
		if cycles()-before < busyCycles {
			debug.FreeOSMemory()
		}
	})
}

func cycles() uint64 {
	sample := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
