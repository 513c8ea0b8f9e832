package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const (
	// maxRing is how many lines of the window's source a chain may keep, and maxLineBytes how long each may be.
	maxRing, maxLineBytes = 7, 128 << 10
	// maxChainedWeights is how many bytes of weights a product may read again for each line.
	maxChainedWeights = 256 << 10
	// A first product with more than slicedWeights bytes is better read once, in slices of at least sliceChannels.
	slicedWeights, sliceChannels = 64 << 10, 48
	// maxPlane is how many pixels an image may have for a slice of it to be made at once.
	maxPlane = 256
	// minLines is enough to share out, as a line is never divided among threads.
	minLines = 6
)

// chain is a window with a product before it, after it or both, such as the expansion, depthwise
// convolution and projection of a MobileNet. It goes through an image line by line, so that what passes
// between the stages never leaves the thread's cache. Its region holds a tile fusion for each stage.
//
// A chain that ends in its window may go through the image once for each slice of the channels. It may also have
// a first result, the sum of each line, from which the mean of squeeze-and-excite follows.
type chain struct {
	before, after *product
	*window
	// down is the window's slide from line to line.
	down slide
	// sourceLines and lines count those of the window's source and result, over all images.
	sourceLines, lines int
	// slice is how many channels are computed together.
	slice int
	// atOnce is how many lines the first product makes at a time: one, or all those of a small image.
	atOnce int
	sums   bool
	// result is the number of the last buffer.
	result int
}

// readChain returns the chain that a region computes, or nil.
func readChain(cpu target.Target, region *hlo.Block) *chain {
	values, ch := region.Values, &chain{sums: len(region.Results) == 2, result: len(region.Params) + len(region.Results) - 1}
	if ch.sums && len(values) > 0 {
		values = values[:len(values)-1]
	}
	stages := readStages(cpu, region, values)
	for _, stage := range stages {
		switch stage := stage.(type) {
		case *window:
			if ch.window != nil {
				return nil
			}
			ch.window = stage
		case *product:
			if ch.window == nil {
				ch.before = stage
			} else {
				ch.after, stage.sourceInCache = stage, true
			}
		}
	}
	parts := len(stages) + len(region.Results) - 1
	if parts < 2 || ch.window == nil || len(ch.names()) != parts || !ch.cutIntoLines(cpu) || ch.sums && !ch.addsUpLines(region.Results) {
		return nil
	}
	return ch
}

// addsUpLines reports whether the first of two results has the sum of each line of the second, which is the window's.
func (ch *chain) addsUpLines(results []*hlo.Value) bool {
	sums, x := results[0], results[1]
	return sums.Op == hlo.Reduce && sums.Combiner == hlo.Add && sums.Operands[0] == x && slices.Equal(sums.Dims, []int{x.Rank() - 2}) &&
		x.Shape[x.Rank()-2:].Equal([]int{ch.inner.out, ch.channels}) && x.Size() == ch.tail.root.Size() &&
		ch.after == nil && ch.tail.result.isDense(ch.channels) && x.DType == tensor.Float32
}

// readStages returns the algorithms of the fusions among a region's values, if each makes the source of the next and
// nothing else, or nil.
func readStages(cpu target.Target, region *hlo.Block, values []*hlo.Value) (stages []algorithm) {
	var previous *hlo.Value
	for pair := range slices.Chunk(values, 2) {
		fusion := pair[0]
		if len(pair) < 2 || fusion.Op != hlo.Fusion || pair[1].Op != hlo.Result || pair[1].Operands[0] != fusion ||
			previous != nil && previous.Operands[0].Part() != nil {
			return nil
		}
		stage, ok := chooseStage(cpu, fusion.Regions[0]), false
		switch stage := stage.(type) {
		case *product:
			ok = stage.head == nil && renumber(region, fusion, previous, &stage.operands, stage.tail)
		case *window:
			ok = renumber(region, fusion, previous, &stage.operands, stage.tail)
		}
		if !ok {
			return nil
		}
		stages, previous = append(stages, stage), pair[1]
	}
	if last := len(region.Results) - 1; last < 0 || last > 1 || region.Results[last] != previous ||
		previous.Operands[0].Part() != nil && region.Part() == nil {
		return nil
	}
	return stages
}

// renumber makes a stage take its buffers from those of the region around it. It reports whether they are
// all parameters of the region, except that after the first stage the source must be the previous result.
func renumber(region *hlo.Block, fusion, previous *hlo.Value, o *operands, t *tail) bool {
	buffers := []*int{&o.source, &o.weights}
	if t.core.Op == hlo.ReduceWindow {
		buffers, o.weights = buffers[:1], 0
	}
	if previous != nil {
		if fusion.Operands[o.source] != previous {
			return false
		}
		buffers, o.source = buffers[1:], 0
	}
	for i := range t.inputs {
		buffers = append(buffers, &t.inputs[i].buffer)
	}
	for _, buffer := range buffers {
		if *buffer = slices.Index(region.Params, fusion.Operands[*buffer]); *buffer < 0 {
			return false
		}
	}
	return true
}

func (ch *chain) names() (names []string) {
	if ch.before != nil {
		names = append(names, ch.before.name)
	}
	names = append(names, ch.name())
	if ch.after != nil {
		names = append(names, ch.after.name)
	}
	if ch.sums {
		names = append(names, "sums")
	}
	return names
}

// cutIntoLines makes each stage's batches the lines of the images, and reports whether they all can be.
func (ch *chain) cutIntoLines(cpu target.Target) bool {
	images, last := 1, len(ch.outer)-1
	if last < 0 || ch.outer[last].step > maxLineBytes || slices.ContainsFunc(ch.outer[:last], func(s slide) bool { return !s.isStill() }) {
		return false
	}
	for _, s := range ch.outer[:last] {
		images *= s.in
	}
	ch.down = ch.outer[last]
	ch.sourceLines, ch.lines = images*ch.down.in, images*ch.down.out
	if ch.lines < minLines || starves(ch.before, ch.inner.in) || starves(ch.after, ch.inner.out) {
		return false
	}
	if ch.slice, ch.atOnce = ch.channels, 1; ch.before != nil && !ch.cutBefore(cpu, images) {
		return false
	}
	p := ch.after
	return p == nil || ch.tail.result.isDense(ch.channels) && p.readsDenseRows() && p.rows*p.rowLength() == ch.tail.root.Size() &&
		p.weightBytes() <= maxChainedWeights && p.cutIntoLines(cpu, ch.lines)
}

// starves reports whether a product, if there is one, would wait for its weights on lines of so few pixels.
func starves(p *product, pixels int) bool {
	const fewest, smallWeights = 4, 16 << 10
	return p != nil && pixels < fewest && p.weightBytes() > smallWeights
}

func (ch *chain) cutBefore(cpu target.Target, images int) bool {
	p := ch.before
	if ch.down.dilation > 1 || ch.down.taps > maxRing || !p.tail.result.isDense(p.columns) || p.rows%ch.sourceLines != 0 {
		return false
	}
	if ch.after != nil || p.panels == 1 || p.columns != ch.channels || p.weightBytes() <= slicedWeights {
		return p.weightBytes() <= maxChainedWeights && p.cutIntoLines(cpu, ch.sourceLines)
	}
	// Short lines make short tiles, which wait for their weights.
	const idlePercent = 15
	planes := images * basics.CeilDiv(ch.channels, basics.RoundUp(sliceChannels, p.width))
	if busiest := basics.RoundUp(planes, cpu.Threads); p.rows/images <= maxPlane && (busiest-planes)*100 <= idlePercent*busiest {
		ch.atOnce = ch.down.in
	}
	if !p.cutIntoLines(cpu, ch.sourceLines/ch.atOnce) {
		return false
	}
	ch.cutIntoSlices(basics.RoundUp(sliceChannels, p.width))
	return true
}

// cutIntoSlices makes what passes from the first product to the window only some channels wide.
func (ch *chain) cutIntoSlices(width int) {
	ch.slice = width
	result := &ch.before.tail.result
	for _, l := range result[:columnAxis] {
		for i := range l {
			l[i].stride = l[i].stride / ch.channels * width
		}
	}
	for i := range ch.outer {
		ch.outer[i].step = ch.outer[i].step / ch.channels * width
	}
	ch.inner.step, ch.down = ch.inner.step/ch.channels*width, ch.outer[len(ch.outer)-1]
}

// isDense reports whether a buffer holds one batch of rows with the given number of columns, in order.
func (p placement) isDense(columns int) bool {
	return len(p[batchAxis]) == 0 && slices.Equal(p[columnAxis], dense(columns).merged()) &&
		slices.Equal(p[rowAxis], layout{{p[rowAxis].size(), columns}})
}

func (p *product) readsDenseRows() bool {
	return p.areAdjacent(p.depth) && slices.Equal(p.from[rowAxis], layout{{p.rows, p.rowLength()}}.merged())
}
