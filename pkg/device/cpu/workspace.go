package cpu

import (
	"slices"
	"sync"

	"github.com/trestle-ml/trestle/internal/pages"
	"github.com/trestle-ml/trestle/pkg/hlo"
)

// workspace is the memory of a preparation. None of it is zeroed. It is safe for concurrent use.
type workspace struct {
	mu sync.Mutex
	// homes has the memory of each kept value, until the cache takes it.
	homes map[*hlo.Value]pages.Block
	// Weights and intermediates take turns in a few buffers on the heap, since new memory is slow to touch.
	lent  map[*hlo.Value][]byte
	spare [][]byte
}

func newWorkspace(kept []*hlo.Value) (*workspace, error) {
	w, sizes := &workspace{homes: map[*hlo.Value]pages.Block{}, lent: map[*hlo.Value][]byte{}}, make([]int, len(kept))
	for i, v := range kept {
		sizes[i] = v.Bytes()
	}
	blocks, err := pages.AllocateAll(sizes)
	for i, block := range blocks {
		w.homes[kept[i]] = block
	}
	return w, err
}

// home returns where to make a kept value.
func (w *workspace) home(v *hlo.Value) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.homes[v].Inherit()
	return w.homes[v].Bytes
}

// handOver makes a value's home the caller's to free.
func (w *workspace) handOver(v *hlo.Value) pages.Block {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.homes, v)
	return w.homes[v]
}

// lend returns where to make a value that is not kept: the smallest spare buffer that it fits, or else a new one.
func (w *workspace) lend(v *hlo.Value) []byte {
	if v.Bytes() < pages.MappedFrom {
		return pages.OnHeap(v.Bytes()).Bytes
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	i, _ := slices.BinarySearchFunc(w.spare, v.Bytes(), compareSize)
	if i == len(w.spare) {
		// It takes the place of the smallest, so that sizes which keep growing leave no trail.
		w.spare = append(slices.Delete(w.spare, 0, min(1, i)), pages.OnHeap(v.Bytes()).Bytes)
		i = len(w.spare) - 1
	}
	w.lent[v] = w.spare[i]
	w.spare = slices.Delete(w.spare, i, i+1)
	return w.lent[v][:v.Bytes()]
}

func compareSize(buffer []byte, size int) int { return len(buffer) - size }

// reclaim ends a value's loan, if it has one.
func (w *workspace) reclaim(v *hlo.Value) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if buffer, isLent := w.lent[v]; isLent {
		i, _ := slices.BinarySearchFunc(w.spare, len(buffer), compareSize)
		w.spare = slices.Insert(w.spare, i, buffer)
		delete(w.lent, v)
	}
}

func (w *workspace) close() {
	for _, unused := range w.homes {
		unused.Free()
	}
}
