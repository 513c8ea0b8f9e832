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

// sortEntries needs as many spare entries. Entries of equal keys must come in order.
func sortEntries(entries, spare []entry) {
	const manyEntries = 128
	if len(entries) >= manyEntries {
		radixSort(entries, spare[:len(entries)])
		return
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if a.key != b.key {
			return cmp.Compare(a.key, b.key)
		}
		return int(a.index - b.index)
	})
}

// radixSort goes through the bytes of the keys from the lowest, and passes over those in which they all agree.
func radixSort(entries, spare []entry) {
	var differing uint64
	for _, e := range entries {
		differing |= e.key ^ entries[0].key
	}
	from, to := entries, spare
	for shift := 0; shift < 64; shift += 8 {
		if uint8(differing>>shift) == 0 {
			continue
		}
		var places [256]int
		for _, e := range from {
			places[uint8(e.key>>shift)]++
		}
		next := 0
		for digit, count := range &places {
			places[digit], next = next, next+count
		}
		for _, e := range from {
			digit := uint8(e.key >> shift)
			to[places[digit]] = e
			places[digit]++
		}
		from, to = to, from
	}
	copy(entries, from)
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
	cycles, scratch := 8*length+16*room*bits.Len(uint(room)), entriesAt+2*room*sizeOf[entry]()
	return loop(shape.Size()/length, cycles, scratch, func(c *kernel.Call, w *kernel.Worker, start, end int) {
		keys, entries := kernel.Slice[uint64](w.Scratch, length), kernel.Slice[entry](unsafe.Add(w.Scratch, entriesAt), 2*room)
		indices := kernel.Slice[int64](w.Scratch, kept) // which take the place of the keys
		for r := start; r < end; r++ {
			rank(keys, part[T](c.Buffers[0], r*length, (r+1)*length))
			for i, e := range lowest(entries[:room], entries[room:], keys, flip, kept) {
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
func lowest(room, spare []entry, keys []uint64, flip uint64, count int) []entry {
	used, bar := 0, uint64(math.MaxUint64)
	for i, key := range keys {
		if key ^= flip; key >= bar && i >= len(room) {
			continue
		}
		if used == len(room) {
			sortEntries(room, spare)
			used, bar = count, room[count-1].key
		}
		room[used] = entry{key, int64(i)}
		used++
	}
	sortEntries(room[:used], spare)
	return room[:count]
}
