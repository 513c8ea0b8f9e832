package bustest

import (
	"bytes"
	"regexp"
	"runtime/pprof"
)

var idleWorker = regexp.MustCompile(`bus\.\(\*pool\)\.next\(.*\n.*\n.*bus\.\(\*pool\)\.work\((0x[0-9a-f]+)`)

// Goroutines counts those that wait for an endpoint's next request, by the address of its pool, and all the others.
// How many a pool keeps depends on how its requests happened to overlap.
func Goroutines() (idle map[string]int, others int) {
	var stacks bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2) // a buffer takes any write
	idle = map[string]int{}
	for stack := range bytes.SplitSeq(stacks.Bytes(), []byte("\n\n")) {
		if pool := idleWorker.FindSubmatch(stack); pool != nil {
			idle[string(pool[1])]++
		} else {
			others++
		}
	}
	return idle, others
}
