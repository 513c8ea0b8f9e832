package tile

import (
	"math"
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// slide is one dimension along which a window moves.
type slide struct {
	in, out, taps, stride, dilation, low int
	// step and weightStep are the bytes between neighbours in the source and in the weights.
	step, weightStep int
}

var noSlide = slide{in: 1, out: 1, taps: 1, stride: 1, dilation: 1}

func slideOf(w *hlo.Window, i, in, out int) slide {
	return slide{in: in, out: out, taps: w.Sizes[i], stride: w.Strides[i], dilation: w.Dilations[i], low: w.Low[i]}
}

// isStill reports whether each position sees just the element with its own index.
func (s slide) isStill() bool {
	return s.taps == 1 && s.low == 0 && s.in == s.out && (s.stride == 1 || s.out == 1)
}

// source returns the index of the element under a tap of a position. It may lie in the padding.
func (s *slide) source(position, tap int) int { return position*s.stride + tap*s.dilation - s.low }

// inside returns the range of a position's taps that miss the padding.
func (s *slide) inside(position int) (first, count int) {
	start := s.source(position, 0)
	if start >= 0 && s.source(position, s.taps-1) < s.in {
		return 0, s.taps
	}
	first = basics.CeilDiv(max(0, -start), s.dilation)
	return first, max(0, min(s.taps, basics.CeilDiv(max(0, s.in-start), s.dilation))-first)
}

const (
	// maxOuterWindows is how many dimensions besides the innermost may have a window or padding.
	maxOuterWindows = 4
	// The taps of the innermost dimension are unrolled, with a copy for each tile that meets the padding. In a tile with
	// more steps than maxUnrolledSteps, those that miss the padding make a loop.
	maxUnrolledSteps, maxUnrolledPadding = 512, 160
	// maxTileSteps keeps a tile short, however many channels it has.
	maxTileSteps = 8 << 10
	// heldTaps is how many weights are in registers at once.
	heldTaps = 5
)

// window is a depthwise convolution, one with small groups, or a pooling. Vectors lie along the channels, and a tile is a run
// of positions along the innermost slide, which load each element that they share once.
type window struct {
	operands
	// combiner is None for a convolution.
	combiner hlo.Op
	// floor is set for a greatest-of pool that first raises each element, or NaN, to that number.
	floor *hlo.Value
	// The source is of type element, and has zero taken from it, if that is set.
	element tensor.DType
	zero    *hlo.Value
	// weightSize is the bytes in a weight, which is a float32 or an int16.
	weightSize int
	outer      []slide
	inner      slide
	channels   int
	// group is how many neighbouring channels each one is made from.
	group int
	tail  *tail
	// run is how many positions a tile has.
	run int
	// ring is how many lines of the source there are, if it goes round in a ring of them.
	ring int
}

// IsWindow reports whether a convolution makes each channel from the same channel alone, or from a group of them
// that is a fraction of a vector. A product would leave the other lanes idle.
func IsWindow(cpu target.Target, conv *hlo.Value) bool {
	channels, groups := conv.Shape[conv.Rank()-1], conv.FeatureGroups
	group := channels / groups
	return conv.BatchGroups == 1 && groups > 1 && conv.Operands[0].Shape[conv.Rank()-1] == channels &&
		(group == 1 || group < cpu.Lanes && cpu.Lanes%group == 0 && !cpu.ByLane)
}

// Floored returns what a window reads. If that is select(x > floor, x, floor) for a constant, and every place of a
// greatest-of window sees some of it, it returns x and that constant: the kernel does the same in fewer instructions.
func Floored(v *hlo.Value) (source, floor *hlo.Value) {
	source, w := v.Operands[0], v.Window
	if v.Op != hlo.ReduceWindow || v.Combiner != hlo.Maximum || v.DType != tensor.Float32 || source.Op != hlo.Select || !basics.AllEqual(slices.Concat(w.Dilations, w.BaseDilations), 1) {
		return source, nil
	}
	for axis, size := range w.Sizes {
		if max(w.Low[axis], w.High[axis]) >= size {
			return source, nil
		}
	}
	test, x, floor := source.Operands[0], source.Operands[1], uniform(source.Operands[2])
	if floor == nil || test.Op != hlo.Compare || test.Direction != hlo.GT || !slices.Equal(test.Operands, source.Operands[1:]) ||
		math.IsNaN(floor.Literal.Float64s()[0]) {
		return source, nil
	}
	return x, floor
}

// readWindow returns the window that a region computes, or nil.
func readWindow(cpu target.Target, region *hlo.Block, core *hlo.Value) *window {
	if core.Op == hlo.DotGeneral || core.Op == hlo.Convolution && !IsWindow(cpu, core) || !basics.AllEqual(core.Window.BaseDilations, 1) {
		return nil
	}
	read, floor := Floored(core)
	source, zero := widened(read)
	weights := source
	if core.Op == hlo.Convolution {
		weights = core.Operands[1]
	}
	if source == nil || weights.Op != hlo.Parameter || !hasArithmetic(core, source, zero) {
		return nil
	}
	w := &window{operands: operandsOf(region, source, weights), floor: floor, channels: 1, group: 1}
	w.element, w.zero, w.weightSize = source.DType, zero, weights.DType.Size()
	if core.Op == hlo.ReduceWindow {
		w.combiner = core.Combiner
	} else {
		w.group = weights.Shape[weights.Rank()-2]
	}
	longestRun := cpu.Vecs - heldTaps - min(w.group, 2) // one register for the element, and one to pick from it
	if shorts, _ := cpu.Shorts(); core.DType.IsInteger() {
		longestRun -= cpu.Borrows(shorts)
	}
	if w.arrange(slidesOf(core), longestRun); w.outerWindows() > maxOuterWindows {
		return nil
	}
	if w.tail = readPixelTail(region, core, w.channels); w.tail == nil || !w.tail.fits(cpu.Lanes, cpu.Lanes) {
		return nil
	}
	w.run = basics.CeilDiv(w.inner.out, basics.CeilDiv(w.inner.out, longestRun))
	return w
}

// FarthestZero is the greatest size of a zero point that leaves any byte an int16.
const FarthestZero = 1 << 14

// hasArithmetic reports whether lanes can compute a window: in float32, in int32 from factors of 16 bits, or by picking among integers.
func hasArithmetic(core, source, zero *hlo.Value) bool {
	switch {
	case core.DType == tensor.Float32:
		return core.Operands[len(core.Operands)-1].DType == tensor.Float32
	case !core.DType.IsInteger() || core.DType.Size() > floatSize:
		return false
	case core.Op == hlo.ReduceWindow:
		return core.DType == tensor.Int32 || core.Combiner == hlo.Maximum || core.Combiner == hlo.Minimum
	default:
		isShort := source.DType.Size() == 1 && (zero == nil || math.Abs(zero.Literal.Float64s()[0]) <= FarthestZero)
		return core.DType == tensor.Int32 && core.Operands[1].DType == tensor.Int16 && (isShort || source.DType == tensor.Int16 && zero == nil)
	}
}

// readPixelTail reads the tail of a core whose columns are its channels, and whose rows are all else in order.
func readPixelTail(region *hlo.Block, core *hlo.Value, channels int) *tail {
	t, _ := readTail(region, core, pixelTracks(core.Size()/channels, channels))
	return t
}

func pixelTracks(pixels, channels int) tracks {
	return tracks{source: layout{{pixels, 1}, {channels, 0}}, batch: layout{{pixels * channels, 0}}, column: layout{{pixels, 0}, {channels, 1}}}
}

// slidesOf returns a slide for every dimension of a core's result.
func slidesOf(core *hlo.Value) []slide {
	in, slides := core.Operands[0].Shape, make([]slide, core.Rank())
	skipped := (core.Rank() - len(core.Window.Sizes)) / 2
	for dim := range slides {
		if i := dim - skipped; i >= 0 && i < len(core.Window.Sizes) {
			slides[dim] = slideOf(core.Window, i, in[dim], core.Shape[dim])
		} else {
			slides[dim] = noSlide
			slides[dim].in, slides[dim].out = in[dim], in[dim]
		}
	}
	return slides
}

// arrange sorts the slides into channels, the inner one and the outer ones.
func (w *window) arrange(slides []slide, longestRun int) {
	for last := len(slides) - 1; last >= 0 && slides[last].isStill(); last-- {
		if w.combiner == hlo.None && w.channels > 1 {
			break // the weights have only the last dimension's channels
		}
		w.channels, slides = w.channels*slides[last].in, slides[:last]
	}
	step, weightStep := w.channels*w.element.Size(), w.group*w.channels*w.weightSize
	for i := len(slides) - 1; i >= 0; i-- {
		slides[i].step, slides[i].weightStep = step, weightStep
		step, weightStep = step*slides[i].in, weightStep*slides[i].taps
	}
	w.outer, w.inner = slices.DeleteFunc(slides, func(s slide) bool { return s.isStill() && s.in == 1 }), noSlide
	if last := len(w.outer) - 1; last >= 0 {
		s := w.outer[last]
		padding := max(s.low, s.source(s.out-1, s.taps-1)+1-s.in)
		if s.taps*min(s.out, longestRun) <= maxTileSteps && padding <= maxUnrolledPadding {
			w.outer, w.inner = w.outer[:last], s
		}
	}
}

func (w *window) outerWindows() (count int) {
	for _, s := range w.outer {
		if !s.isStill() {
			count++
		}
	}
	return count
}

// locate sets the words for one line of positions, whose buffers they already hold.
func (w *window) locate(worker *kernel.Worker, line int) {
	worker.Words[argBatch] = uintptr(line * w.inner.out)
	word := argTaps + w.outerWindows()
	for i := len(w.outer) - 1; i >= 0; i-- {
		s := &w.outer[i]
		position := line % s.out
		line /= s.out
		first, count := s.inside(position)
		worker.Words[argSource] += uintptr(s.source(position, first) * s.step)
		if !s.isStill() {
			word--
			worker.Words[argWeights] += uintptr(first * s.weightStep)
			worker.Words[word] = uintptr(count)
		}
	}
}

func (w *window) name() string {
	switch {
	case w.combiner != hlo.None:
		return "pool"
	case w.group > 1:
		return "grouped"
	default:
		return "depthwise"
	}
}

func (w *window) build(c *compiler) *kernel.Kernel {
	code, tiles := c.function(w.emit), basics.CeilDiv(w.inner.out, w.run)
	lines, taps := 1, w.group*w.inner.taps
	for _, s := range w.outer {
		lines, taps = lines*s.out, taps*min(s.taps, s.in)
	}
	cycles := w.run * basics.CeilDiv(w.channels, c.Lanes) * taps
	return c.loop(w.name()+w.tail.suffix(), lines*tiles, cycles, func(c *kernel.Call, worker *kernel.Worker, start, end int) {
		for start < end {
			first := start % tiles
			count := min(end-start, tiles-first)
			w.bind(c, worker)
			w.locate(worker, start/tiles)
			setRange(worker, argRow, first*w.run, (first+count)*w.run)
			setRange(worker, argColumn, 0, w.channels)
			call(code, worker)
			start += count
		}
	})
}
