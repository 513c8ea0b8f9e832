// Package kernel says what a CPU kernel is.
package kernel

import (
	"math"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/base/arena"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/pool"
)

// Alignment is that of scratch memory. It is the size of a cache line.
const Alignment = arena.Alignment

// Generator makes the kernels of one program, and owns their code. The device offers each instruction
// to its generators in turn, and uses Go loops for one that they all decline.
type Generator interface {
	// Generate returns the kernel for an instruction, or nil to decline one that is not its kind. The instruction has been through
	// hlo.Verify and nothing else, so the kind of a Fusion proves nothing about its region.
	// At least one result has elements; an operand may have none.
	Generate(v *hlo.Value) (*Kernel, error)
	// Seal is called once, after the last Generate and before any kernel runs.
	Seal() error
	// Close frees the code. No kernel is running.
	Close() error
}

// Kernel computes one instruction. Any number of calls may run it at once.
//
// Buffers are dense and row-major. They are certain to be aligned only to their element, and no byte
// outside them may be touched. Results and scratch start with arbitrary contents. A result overlaps no
// other buffer, except that it may be the very buffer of an operand that hlo.Overwritable lists: for
// such an instruction, read each element before writing it, and compute no element twice.
type Kernel struct {
	// Name describes the kernel in profiles, such as "convolution+tail".
	Name string
	// Run allocates nothing, so any Body that it passes to Parallel is made beforehand.
	Run func(c *Call)
	// SharedScratch and WorkerScratch are the bytes that the kernel needs in Call.Shared and Worker.Scratch.
	SharedScratch, WorkerScratch int
	// Body is set if the kernel is just one parallel loop, of Count items in ranges of Grain. Such loops can be run as one.
	Body         Body
	Count, Grain int
	// Opening lists, for each thread, the weights that it reads first. The kernel before may ask the cache for them.
	Opening [][]Span
}

// Span is some bytes of one of a call's buffers.
type Span struct{ Buffer, Start, Bytes int }

// Call is one run of a kernel. It lives on the heap and keeps its buffers alive. Running it again writes nothing
// to it, so in a loop it stays in every thread's cache.
type Call struct {
	// Buffers has the address of each operand, then of each result.
	Buffers []unsafe.Pointer
	// Shared is scratch for all workers. It keeps its contents until Kernel.Run returns.
	Shared unsafe.Pointer
	// Team is the threads that the call runs on.
	Team *pool.Team
	// NextOpening is the Opening of the next kernel that has one, and NextBuffers are that kernel's buffers.
	NextOpening [][]Span
	NextBuffers []unsafe.Pointer

	body Body
}

// Upcoming returns the addresses of one of the spans with which a thread will open the next kernel, if there are that many.
func (c *Call) Upcoming(w *Worker, span int) (start, end uintptr, ok bool) {
	if w.Part >= len(c.NextOpening) || span >= len(c.NextOpening[w.Part]) {
		return 0, 0, false
	}
	s := c.NextOpening[w.Part][span]
	start = uintptr(c.NextBuffers[s.Buffer]) + uintptr(s.Start)
	return start, start + uintptr(s.Bytes), true
}

// Launch runs the kernel on a team, with the buffers in c. If the team is cancelled afterwards, the results are incomplete.
func (k *Kernel) Launch(team *pool.Team, c *Call) {
	if c.Team != team {
		c.Team = team
	}
	team.SetScratch(k.WorkerScratch)
	k.Run(c)
}

// Worker is the thread that runs a range.
type Worker = pool.Worker

// Body does items start up to end of a parallel loop.
type Body func(c *Call, w *Worker, start, end int)

// Parallel cuts count items into ranges of grain (the last may be shorter), calls body once for each, and
// returns when all are done. Each thread starts on its own contiguous part of the items, the same part
// from one loop to the next, so kernels that order their items alike find their data in cache.
// A range should take between a few microseconds and a millisecond. A body must not call Parallel.
// Once the call has been cancelled, ranges are skipped.
func (c *Call) Parallel(count, grain int, body Body) {
	if closure(&c.body) != closure(&body) {
		c.body = body
	}
	c.Team.Parallel(count, max(grain, 1), (*loop)(c))
}

func closure(b *Body) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(b)) }

// loop is a call in the form that the pool takes.
type loop Call

func (l *loop) Range(w *Worker, start, end int) { l.body((*Call)(l), w, start, end) }

// Loop returns a kernel that is one parallel loop.
func Loop(name string, count, grain int, body Body) *Kernel {
	return &Kernel{Name: name, Run: func(c *Call) { c.Parallel(count, grain, body) }, Body: body, Count: count, Grain: max(grain, 1)}
}

// Sequence returns a kernel that runs some others in turn, on the same buffers and scratch.
func Sequence(name string, kernels ...*Kernel) *Kernel {
	k := &Kernel{Run: func(c *Call) {
		for _, each := range kernels {
			each.Run(c)
		}
	}}
	if len(kernels) == 1 {
		*k = *kernels[0]
	}
	for _, each := range kernels {
		k.SharedScratch, k.WorkerScratch = max(k.SharedScratch, each.SharedScratch), max(k.WorkerScratch, each.WorkerScratch)
	}
	if k.Name = name; len(kernels) > 0 {
		k.Opening = kernels[0].Opening
	}
	return k
}

// Grain returns how many items, each of about the given cost in processor cycles, make a range that is
// worth handing to another thread.
func Grain(cycles int) int {
	const worthwhile = 16 << 10
	return max(1, worthwhile/max(cycles, 1))
}

// Shares returns among how many threads a loop of some cycles is soonest done, even if it is too short for a Grain each.
// Each thread takes its share of the work off the others, and adds a fixed time to the start and the end.
func Shares(cycles, threads int) int {
	const perThread = 1 << 10
	return max(1, min(threads, int(math.Sqrt(float64(cycles/perThread)))))
}

// Slice returns count elements at an address.
func Slice[T any](address unsafe.Pointer, count int) []T { return unsafe.Slice((*T)(address), count) }

// Align rounds a size up to a multiple of Alignment.
func Align(size int) int { return arena.Align(size) }

// Allocate returns zeroed, aligned memory on the Go heap. Its data pointer is valid even if size is 0.
func Allocate(size int) []byte { return arena.Allocate(size) }
