package pace

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/trestle-ml/trestle/internal/pages"
)

const (
	// settleTime lets the caches that served some work expire.
	settleTime = 1500 * time.Millisecond
	// busyCycles is how many collections in that time show that a process has a use for its heap.
	busyCycles = 4
)

var settling struct {
	sync.Mutex
	// timer is nil until Start, and cycles is the count of collections when it was last set.
	timer  *time.Timer
	cycles uint64
}

func startSettling() {
	settling.Lock()
	defer settling.Unlock()
	settling.timer = time.AfterFunc(settleTime, release)
	settling.timer.Stop()
}

// Settle says that some work is over which a warm process does not do, such as starting or compiling. Once no more has
// followed for a moment, the memory that it used goes back to the system. It does nothing in a process that has not called Start.
func Settle() {
	settling.Lock()
	defer settling.Unlock()
	if settling.timer != nil {
		settling.cycles = cycles()
		settling.timer.Reset(settleTime)
	}
}

// release leaves the heap of a busy process alone, which would only have to get it again. The runtime trims
// that as it goes, but would not come to a quiet one for minutes.
func release() {
	settling.Lock()
	quiet := cycles()-settling.cycles < busyCycles
	settling.Unlock()
	if quiet {
		debug.FreeOSMemory()
	}
	pages.ReleaseProgram()
}

func cycles() uint64 {
	sample := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
