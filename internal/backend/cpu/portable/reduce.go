package portable

import (
	"slices"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// combiner is the binary op of a reduction or a scan.
type combiner[T number] struct {
	pairwise func(out, x, y []T)
	// fold combines the elements of x, which has at least one, with the help of some lanes.
	fold     func(x, lanes []T) T
	identity T
}

const (
	laneCount = 64
	// runLength is how many elements are combined in one go. Longer reductions take several rounds, which
	// keeps sums accurate and gives every thread work.
	runLength = 1024
	// stripLength is how many columns a thread takes at once.
	stripLength = 256
)

func (a *arithmetic[T]) combiner(v *hlo.Value) *combiner[T] {
	m := &combiner[T]{pairwise: a.binary[v.Combiner], fold: sum[T]}
	m.identity = *(*T)(unsafe.Pointer(&hlo.Identity(v.Combiner, v.DType).Bytes()[0]))
	if v.Combiner != hlo.Add {
		m.fold = m.foldByHalves
	}
	return m
}

func sum[T number](x, _ []T) T {
	var a, b, c, d T
	for ; len(x) >= 4; x = x[4:] {
		a, b, c, d = a+x[0], b+x[1], c+x[2], d+x[3]
	}
	for _, value := range x {
		a += value
	}
	return (a + b) + (c + d)
}

// runningSums keeps the total in a register, as reading it back from out takes several times as long as adding to it.
func runningSums[T number](out, x []T) {
	total := x[0]
	out[0] = total
	for i := 1; i < len(x); i++ {
		total += x[i]
		out[i] = total
	}
}

func (m *combiner[T]) foldByHalves(x, lanes []T) T {
	lanes = lanes[:copy(lanes, x)]
	for rest := x[len(lanes):]; len(rest) > 0; {
		used := lanes[:min(len(lanes), len(rest))]
		m.pairwise(used, used, rest)
		rest = rest[len(used):]
	}
	for len(lanes) > 1 {
		kept := basics.CeilDiv(len(lanes), 2)
		m.pairwise(lanes[:len(lanes)-kept], lanes, lanes[kept:])
		lanes = lanes[:kept]
	}
	return lanes[0]
}

func (m *combiner[T]) identities(count int) *kernel.Kernel {
	return loop(count, 1, 0, func(c *kernel.Call, _ *kernel.Worker, start, end int) {
		fill(part[T](result(c), start, end), m.identity)
	})
}

func (m *combiner[T]) reduce(v *hlo.Value) *kernel.Kernel {
	shape := v.Operands[0].Shape
	if shape.Size() == 0 {
		return m.identities(v.Size())
	}
	dims := slices.DeleteFunc(slices.Clone(v.Dims), func(dim int) bool { return shape[dim] == 1 })
	if len(dims) == 0 {
		return copyOperand(v.Bytes())
	}
	last := len(dims) - 1
	first := last
	for first > 0 && shape[dims[first-1]+1:dims[first]].Size() == 1 {
		first--
	}
	if first == 0 {
		return m.rounds(shape[:dims[0]].Size(), shape[dims[0]:dims[last]+1].Size(), shape[dims[last]+1:].Size())
	}
	// Dimensions that are not neighbours go one group at a time.
	return composed(v, func(_ *hlo.Builder, x []*hlo.Value) []*hlo.Value {
		return []*hlo.Value{x[0].Reduce(v.Combiner, dims[first:]...).Reduce(v.Combiner, dims[:first]...).Reshape(v.Shape...)}
	})
}

// rounds reduces [outer, n, inner] along n, leaving the partial results of each round in shared scratch.
func (m *combiner[T]) rounds(outer, n, inner int) *kernel.Kernel {
	var rounds []*kernel.Kernel
	source, used := func(c *kernel.Call) unsafe.Pointer { return c.Buffers[0] }, 0
	for ; n > runLength; n = basics.CeilDiv(n, runLength) {
		offset := used
		partial := func(c *kernel.Call) unsafe.Pointer { return unsafe.Add(c.Shared, offset) }
		rounds, source = append(rounds, m.round(outer, n, inner, partial, source)), partial
		used += kernel.Align(outer * basics.CeilDiv(n, runLength) * inner * sizeOf[T]())
	}
	k := sequence(append(rounds, m.round(outer, n, inner, result, source))...)
	k.SharedScratch = used
	return k
}

// round reduces each run of [outer, n, inner] along n.
func (m *combiner[T]) round(outer, n, inner int, to, from func(*kernel.Call) unsafe.Pointer) *kernel.Kernel {
	runs, strips := basics.CeilDiv(n, runLength), basics.CeilDiv(inner, stripLength)
	cycles := 8 + min(n, runLength)*min(inner, stripLength)
	return loop(outer*runs*strips, cycles, laneCount*sizeOf[T](), func(c *kernel.Call, w *kernel.Worker, start, end int) {
		out, x := kernel.Slice[T](to(c), outer*runs*inner), kernel.Slice[T](from(c), outer*n*inner)
		for item := start; item < end; item++ {
			run, column := item/strips, item%strips*stripLength
			first := run % runs * runLength
			rows := x[(run/runs*n+first)*inner:][:min(runLength, n-first)*inner]
			if inner == 1 {
				out[run] = m.fold(rows, kernel.Slice[T](w.Scratch, laneCount))
				continue
			}
			strip := out[run*inner+column:][:min(stripLength, inner-column)]
			copy(strip, rows[column:])
			for at := inner + column; at < len(rows); at += inner {
				m.pairwise(strip, strip, rows[at:])
			}
		}
	})
}

func (m *combiner[T]) scan(v *hlo.Value) *kernel.Kernel {
	inner := v.Shape[v.Axis+1:].Size()
	length := v.Shape[v.Axis] * inner
	return loop(v.Shape[:v.Axis].Size(), 8+4*length, 0, func(c *kernel.Call, _ *kernel.Worker, start, end int) {
		for i := start; i < end; i++ {
			out, x := part[T](c.Buffers[1], i*length, (i+1)*length), part[T](c.Buffers[0], i*length, (i+1)*length)
			if inner == 1 && v.Combiner == hlo.Add {
				runningSums(out, x)
				continue
			}
			copy(out, x[:inner])
			// The loop goes in order, so it reads what it wrote one row earlier.
			m.pairwise(out[inner:], out, x[inner:])
		}
	})
}
