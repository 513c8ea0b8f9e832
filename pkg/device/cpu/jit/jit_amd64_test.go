//go:build unix

package jit

import (
	"testing"
	"unsafe"
)

// adding returns a kernel that adds a number to the word that its argument points at: add qword [rdi], n; ret.
func adding(n byte) []byte { return []byte{0x48, 0x83, 0x07, n, 0xc3} }

func TestLibraryKeepsEqualCodeOnceAndSealsInBatches(t *testing.T) {
	if !Available() {
		t.Fatal("this system refuses executable memory")
	}
	var library Library
	one, two := library.Add(adding(1)), library.Add(adding(2))
	if library.Add(adding(1)) != one {
		t.Error("equal code was kept twice")
	}
	if err := library.Seal(); err != nil {
		t.Fatal(err)
	}
	four := library.Add(adding(4))
	if err := library.Seal(); err != nil {
		t.Fatal(err)
	}
	var sum int64
	for _, f := range []*Func{one, two, four} {
		if f.Call(unsafe.Pointer(&sum)); uintptr(f.entry)%codeAlignment != 0 {
			t.Errorf("a kernel starts at %p", f.entry)
		}
	}
	if sum != 7 || len(library.mappings) != 2 {
		t.Errorf("got the sum %d from %d mappings, want 7 from 2", sum, len(library.mappings))
	}
	if err := library.Close(); err != nil || len(library.mappings) != 0 {
		t.Errorf("Close left %d mappings: %v", len(library.mappings), err)
	}
}
