//go:build unix

package pages

import "golang.org/x/sys/unix"

// mapBlock starts large memory on a huge page. The pages before and after it are never touched, and cost nothing.
func mapBlock(size int) (Block, error) {
	slack := 0
	if size >= Huge {
		slack = Huge
	}
	// One byte more keeps an address at the very end inside the mapping.
	mapping, err := unix.Mmap(-1, 0, size+slack+1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil || slack == 0 {
		return Block{mapping[:min(size, len(mapping))], mapping}, err
	}
	bytes := aligned(mapping, Huge)[:size]
	adviseHugePages(bytes)
	return Block{bytes, mapping}, nil
}

// unmap can fail only for something that was never mapped.
func unmap(mapping []byte) { _ = unix.Munmap(mapping) }
