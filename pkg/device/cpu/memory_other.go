//go:build !unix

package cpu

import "github.com/trestle-ml/trestle/pkg/device/cpu/kernel"

// mapMemory leaves large memory to the garbage collector on these systems.
func mapMemory(size int) (memory, error) { return memory{bytes: kernel.Allocate(size)}, nil }

func unmapMemory([]byte) {}
