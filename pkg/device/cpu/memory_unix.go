//go:build unix

package cpu

import "golang.org/x/sys/unix"

// mapMemory starts large memory on a huge page. The pages before and after it are never touched, and cost nothing.
func mapMemory(size int) (memory, error) {
	slack := 0
	if size >= hugePage {
		slack = hugePage
	}
	// One byte more keeps an address at the very end inside the mapping.
	mapping, err := unix.Mmap(-1, 0, size+slack+1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil || slack == 0 {
		return memory{mapping[:min(size, len(mapping))], mapping}, err
	}
	bytes := mapping[-uintptr(address(mapping))%hugePage:][:size]
	adviseHugePages(bytes)
	return memory{bytes, mapping}, nil
}

// unmapMemory can fail only for something that was never mapped.
func unmapMemory(mapping []byte) { _ = unix.Munmap(mapping) }
