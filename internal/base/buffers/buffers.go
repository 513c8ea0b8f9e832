// Package buffers reuses the large buffers of calls. New memory must be cleared, often faulted in, and then collected,
// which together cost more than filling it. A buffer that is never given back is ordinary garbage.
package buffers

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Large is the size from which memory is worth not copying, and reused the size from which it is worth reusing.
const Large, reused = 32 << 10, 4 << 10

// stepBits gives each doubling of size eight classes, so that at most an eighth of a new buffer is wasted.
const stepBits = 3

var pools [bits.UintSize << stepBits]sync.Pool

// class returns the pool for a size, and the capacity of its buffers.
func class(size int) (pool *sync.Pool, capacity int) {
	shift := bits.Len(uint(size-1)) - 1 - stepBits
	steps := (size-1)>>shift + 1
	return &pools[shift<<stepBits+steps], steps << shift
}

// Get returns a buffer that may still hold the data of another call. It takes one of up to twice the size before it
// makes another, or sizes that vary would leave an idle buffer in every class.
func Get(size int) []byte {
	if size < reused {
		return make([]byte, size)
	}
	_, least := class(size)
	for wanted := size; wanted/2 < size; {
		pool, capacity := class(wanted)
		if start, found := pool.Get().(*byte); found {
			return unsafe.Slice(start, capacity)[:size]
		}
		wanted = capacity + 1
	}
	return make([]byte, size, least)
}

// Put gives up a buffer, to its whole capacity. Nothing may use it afterwards.
func Put(buffer []byte) {
	if cap(buffer) >= reused {
		if pool, capacity := class(cap(buffer)); capacity == cap(buffer) {
			pool.Put(unsafe.SliceData(buffer))
		}
	}
}

// Tensor is tensor.New for a caller that sets every element.
func Tensor(dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	if size := shape.Size() * dtype.Size(); size >= reused && dtype != tensor.Bool && tensor.CheckSize(dtype, shape) == nil {
		t, _ := tensor.FromBytes(dtype, shape, Get(size)) // the size is right
		return t
	}
	return tensor.New(dtype, shape)
}
