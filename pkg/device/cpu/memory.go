package cpu

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/status"
)

// mappedFrom is the size from which memory is mapped. The garbage collector lets the heap grow by as
// much as is live in it, so weights kept there would count twice.
const mappedFrom = 64 << 10

// memory is aligned bytes that are freed by hand.
type memory struct {
	bytes []byte
	// mapping is nil for memory on the heap.
	mapping []byte
}

func allocate(size int) (memory, error) {
	if size < mappedFrom {
		return memory{bytes: kernel.Allocate(size)}, nil
	}
	m, err := mapMemory(size)
	if err != nil {
		return memory{}, status.Errorf(status.ResourceExhausted, "cannot get %d bytes of memory: %w", size, err)
	}
	return m, nil
}

func (m memory) free() {
	if m.mapping != nil {
		unmapMemory(m.mapping)
	}
}

func address(bytes []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(bytes)) }

// arenas keeps the working memory of finished calls for the next, whatever their programs.
type arenas struct {
	mu sync.Mutex
	// idle has at most limit entries, the warmest last.
	idle  []memory
	limit int
}

func (a *arenas) take(size int) (memory, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, m := range slices.Backward(a.idle) {
		if len(m.bytes) >= size {
			a.idle = slices.Delete(a.idle, i, i+1)
			return m, nil
		}
	}
	// The new arena replaces one that has proved too small.
	a.shrink(max(0, len(a.idle)-1))
	if size > hugePage/2 {
		size = (size + hugePage - 1) &^ (hugePage - 1)
	}
	return allocate(size)
}

func (a *arenas) give(m memory) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.idle = append(a.idle, m)
	a.shrink(a.limit)
}

// drop frees the idle arenas that are at least of a size.
func (a *arenas) drop(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.idle = slices.DeleteFunc(a.idle, func(m memory) bool {
		large := len(m.bytes) >= size
		if large {
			m.free()
		}
		return large
	})
}

func (a *arenas) shrink(keep int) {
	for len(a.idle) > keep {
		a.idle[0].free()
		a.idle = slices.Delete(a.idle, 0, 1)
	}
}

const hugePage = 2 << 20
