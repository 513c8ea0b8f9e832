// Package jit holds generated code in executable memory, and calls it. A page is never writable and
// executable at once.
//
// A kernel gets one pointer, and ends with a return. It may change any register but the stack pointer and,
// on arm64, numbers 18 and 28 to 30. It runs with subnormal numbers flushed to zero, as TensorFlow's kernels
// do. Go can neither interrupt it nor see the addresses that it holds: it should return within about a
// millisecond, and its caller must keep the buffers that it uses alive and off the goroutine's stack.
package jit

import (
	"fmt"
	"slices"
	"sync"
	"unsafe"
)

// FrameSize is how many bytes of stack a kernel may use. They start 8 bytes above the stack pointer, or 16 on arm64.
const FrameSize = 8192

const codeAlignment = 64

// Func is a kernel in a Library. It may be called once the library is sealed, until it is closed.
type Func struct {
	offset int
	entry  unsafe.Pointer
}

// Call runs the kernel. The arguments may lie on the caller's stack.
func (f *Func) Call(args unsafe.Pointer) { call(f.entry, args) }

// Library is the kernels of one program, which share their mappings. The zero Library is empty and
// ready for use, by any number of goroutines.
type Library struct {
	mu       sync.Mutex
	funcs    map[string]*Func
	pending  []byte
	unsealed []*Func
	mappings [][]byte
}

// Add returns the kernel with the given code. Equal code is kept once.
func (l *Library) Add(code []byte) *Func {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f, ok := l.funcs[string(code)]; ok {
		return f
	}
	if l.funcs == nil {
		l.funcs = map[string]*Func{}
	}
	l.pending = append(l.pending, make([]byte, -len(l.pending)&(codeAlignment-1))...)
	f := &Func{offset: len(l.pending)}
	l.pending = append(l.pending, code...)
	l.funcs[string(code)], l.unsealed = f, append(l.unsealed, f)
	return f
}

// Unsealed returns the code of the kernels that were added since the last Seal, in that order, each with any padding after it.
func (l *Library) Unsealed() [][]byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	codes, rest := make([][]byte, len(l.unsealed)), l.pending
	for i, f := range slices.Backward(l.unsealed) {
		codes[i], rest = rest[f.offset:], rest[:f.offset]
	}
	return codes
}

// Seal maps the kernels that were added since the last Seal, so that they can be called.
func (l *Library) Seal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == 0 {
		return nil
	}
	mapping, err := mapCode(l.pending)
	if err != nil {
		return fmt.Errorf("mapping %d bytes of generated code: %w", len(l.pending), err)
	}
	publish(mapping)
	for _, f := range l.unsealed {
		f.entry = unsafe.Pointer(&mapping[f.offset])
	}
	l.mappings = append(l.mappings, mapping)
	l.funcs, l.pending, l.unsealed = nil, nil, nil
	return nil
}

// Close unmaps the kernels. None may be running.
func (l *Library) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.mappings) > 0 {
		if err := unmapCode(l.mappings[0]); err != nil {
			return fmt.Errorf("unmapping generated code: %w", err)
		}
		l.mappings = l.mappings[1:]
	}
	return nil
}

// Available reports whether generated code can run here. Some systems refuse to make memory executable.
func Available() bool { return available() }

var available = sync.OnceValue(func() bool {
	if !canCall || !mayRunUnsigned() {
		return false
	}
	mapping, err := mapCode([]byte{0})
	return err == nil && unmapCode(mapping) == nil
})
