//go:build !unix

package pages

// mapBlock leaves large memory to the garbage collector on these systems.
func mapBlock(size int) (Block, error) { return OnHeap(size), nil }

func unmap([]byte) {}
