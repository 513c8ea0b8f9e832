package portable

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/kernel"
	"github.com/trestle-ml/trestle/pkg/hlo"
)

// entry is an element's rank and position. No two are equal, so any sort of them is stable.
type entry struct {
	key   uint64
	index int64
}

func sortEntries(entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int {
		if a.key != b.key {
			return cmp.Compare(a.key, b.key)
		}
		return int(a.index - b.index)
	})
}

func sorting[T number](v *hlo.Value, rank func(keys []uint64, x []T)) *kernel.Kernel {
	shape, kept := v.Operands[0].Shape, v.Index
	length := shape[len(shape)-1]
	room, flip := min(length, 2*kept+32), uint64(0)
	if v.Direction == hlo.GT {
		flip = math.MaxUint64
	}
	var picks []width
	for _, t := range v.Types {
		picks = append(picks, widths[t.DType.Size()])
	}
	entriesAt := length * sizeOf[uint64]()
	cycles, scratch := 8*length+16*room*bits.Len(uint(room)), entriesAt+room*sizeOf[entry]()
	return loop(shape.Size()/length, cycles, scratch, func(c *kernel.Call, w *kernel.Worker, start, end int) {
		keys, entries := kernel.Slice[uint64](w.Scratch, length), kernel.Slice[entry](unsafe.Add(w.Scratch, entriesAt), room)
		indices := kernel.Slice[int64](w.Scratch, kept) // which take the place of the keys
		for r := start; r < end; r++ {
			rank(keys, part[T](c.Buffers[0], r*length, (r+1)*length))
			for i, e := range lowest(entries, keys, flip, kept) {
				indices[i] = e.index
			}
			for i, t := range v.Types {
				size := t.DType.Size()
				picks[i].pick(unsafe.Add(c.Buffers[len(picks)+i], r*kept*size), unsafe.Add(c.Buffers[i], r*length*size), indices, length)
			}
		}
	})
}

// lowest returns the count lowest flipped keys in order. Whenever room fills up it keeps only the best,
// and then passes over every key that cannot beat them.
func lowest(room []entry, keys []uint64, flip uint64, count int) []entry {
	used, bar := 0, uint64(math.MaxUint64)
	for i, key := range keys {
		if key ^= flip; key >= bar && i >= len(room) {
			continue
		}
		if used == len(room) {
			sortEntries(room)
			used, bar = count, room[count-1].key
		}
		room[used] = entry{key, int64(i)}
		used++
	}
	sortEntries(room[:used])
	return room[:count]
}
