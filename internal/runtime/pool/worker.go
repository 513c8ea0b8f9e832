package pool

import (
	"unsafe"

	"github.com/trestle-ml/trestle/internal/base/arena"
)

// Worker is the thread that runs a range.
type Worker struct {
	// Scratch belongs to this thread alone. It keeps its contents from one range of a loop to the next.
	Scratch unsafe.Pointer
	// Resumes reports that the thread's previous range was of this loop, and ended where this one starts.
	Resumes bool
	// Part is the number of the thread's own part of the loop, and Last reports that the part has no further range.
	Part int
	Last bool
	// Words is heap memory of this thread's own, in which to pass arguments to generated code.
	Words [40]uintptr

	scratchSize int
}

func (w *Worker) reserve(size int) {
	if size > w.scratchSize {
		w.Scratch, w.scratchSize = unsafe.Pointer(unsafe.SliceData(arena.Allocate(size))), size
	}
}

// trim lets go of scratch that only an unusual kernel needs, such as a sort of one very long row.
func (w *Worker) trim() {
	const usual = 16 << 20
	if w.scratchSize > usual {
		w.Scratch, w.scratchSize = nil, 0
	}
}
