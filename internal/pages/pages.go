// Package pages hands out large blocks of memory that the garbage collector does not see. It lets the heap
// grow by as much as is live in it, so weights kept there would count twice.
package pages

import (
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/status"
)

const (
	// Huge is the size of a huge page. A block of at least this size asks for them.
	Huge = 2 << 20
	// MappedFrom is the size from which a block lies outside the heap.
	MappedFrom = 64 << 10

	cacheLine = 64
)

// Block is zeroed memory that starts on a cache line, and is freed by hand.
type Block struct {
	Bytes []byte
	// mapping is nil for memory on the heap.
	mapping []byte
}

// Allocate returns a block of a size.
func Allocate(size int) (Block, error) {
	if size < MappedFrom {
		return OnHeap(size), nil
	}
	block, err := mapBlock(size)
	if err != nil {
		return Block{}, status.Errorf(status.ResourceExhausted, "cannot get %d bytes of memory: %w", size, err)
	}
	return block, nil
}

// OnHeap returns a block that need not be freed.
func OnHeap(size int) Block {
	return Block{Bytes: aligned(make([]byte, size+cacheLine), cacheLine)[:size]}
}

// Free gives the memory back. Nothing may use it afterwards.
func (b Block) Free() {
	if b.mapping != nil {
		unmap(b.mapping)
	}
}

func aligned(bytes []byte, to uintptr) []byte {
	return bytes[-uintptr(unsafe.Pointer(unsafe.SliceData(bytes)))%to:]
}
