package pages_test

import (
	"bytes"
	"testing"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/pages"
)

func TestBlocksAreZeroedAlignedAndWritable(t *testing.T) {
	for _, size := range []int{1, pages.MappedFrom - 1, pages.MappedFrom, pages.Huge + 3} {
		block, err := pages.Allocate(size)
		if err != nil {
			t.Fatal(err)
		}
		if zeros := bytes.Count(block.Bytes, []byte{0}); len(block.Bytes) != size || zeros != size {
			t.Errorf("want %d zeros, got %d among %d bytes", size, zeros, len(block.Bytes))
		}
		if offset := uintptr(unsafe.Pointer(&block.Bytes[0])) % 64; offset != 0 {
			t.Errorf("a block of %d bytes starts %d bytes into a cache line", size, offset)
		}
		block.Bytes[size-1] = 1
		block.Free()
	}
}
