package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// product multiplies a source by packed weights. The source may lie at any strides, so a convolution
// without padding is a product whose rows overlap and whose depth runs over the window.
type product struct {
	operands
	name string
	// batches, rows and columns are the sizes of the axes.
	batches, rows, columns int
	// kind is the instruction that multiplies. With flips, each byte of the source has its top bit turned over first.
	kind  vector.Product
	flips bool
	// from is where each row of the source starts, and depth where its steps lie from there on. Both count its elements,
	// of which a step takes as many as fill a lane.
	from  placement
	depth layout
	// panels and panelWidth describe the weights of one batch.
	panels, panelWidth int
	tail               *tail
	// head is set if the source is not an operand, but is computed on the way.
	head *head
	// maySkip is set if the region offers the skipping of zeros.
	maySkip bool
	// sourceInCache is set if the stage before has just made the source.
	sourceInCache bool
	// looksAhead is set if the worker's words say which weights of the next kernel to fetch.
	looksAhead bool
	// lines is how many calls in a row use one panel, and share the fetching of the next, if that is more than one.
	lines int
	// forNext, if set, emits at the start of each tile requests for memory that the next stage of a chain will touch.
	forNext func(a *vector.Asm, row, column vector.Reg, height, width int)

	// A tile has up to height rows and width columns.
	height, width int
}

// readProduct returns the product that a region computes, or nil.
func readProduct(cpu target.Target, region *hlo.Block, core *hlo.Value) *product {
	if core.Op == hlo.ReduceWindow {
		return nil
	}
	kind, ok := productsOf(cpu)[Factors{core.Operands[0].DType, core.Operands[1].DType, core.DType}]
	if !ok {
		return nil
	}
	stored, flips := Unflipped(core.Operands[0])
	source, strides := stridedParameter(stored)
	if source == nil {
		strides = rowMajor(core.Operands[0].Shape)
	}
	p, read := &product{kind: kind, flips: flips && source != nil, maySkip: offersSkipping(region)}, readDot
	if core.Op == hlo.Convolution {
		read = readConvolution
	}
	weights, t := read(p, core, strides)
	if p.depth, ok = p.depth.merged().inGroups(kind.Group()); !ok || weights == nil || weights.Shape[0] != p.batches || weights.Shape[2] != p.depth.size() {
		return nil
	}
	if p.tail, p.from = readTail(region, core, t); p.tail == nil {
		return nil
	}
	p.operands, p.rows = operandsOf(region, source, weights), core.Size()/p.batches/p.columns
	if source == nil {
		if p.source, p.head = 0, p.readHead(cpu, region, core.Operands[0]); p.head == nil {
			return nil
		}
	}
	p.panels, p.panelWidth = weights.Shape[1], weights.Shape[3]/kind.Group()
	if p.panels > 1 && p.panelWidth != PanelWidth(cpu, p.columns) {
		return nil
	}
	if p.shapeTiles(cpu); !p.tail.fits(p.width, cpu.Lanes) {
		return nil
	}
	return p
}

// sourceSize returns the bytes in an element of the source.
func (p *product) sourceSize() int { return floatSize / p.kind.Group() }

// rowLength returns how many elements of the source a row takes.
func (p *product) rowLength() int { return p.depth.size() * p.kind.Group() }

// areAdjacent reports whether some steps of the depth lie side by side.
func (p *product) areAdjacent(steps layout) bool {
	stride, linear := steps.linear()
	return linear && stride == p.kind.Group()
}

// stridedParameter returns the parameter that v is, or is a transpose of, and the stride of each of v's dimensions.
func stridedParameter(v *hlo.Value) (*hlo.Value, []int) {
	if v.Op == hlo.Parameter {
		return v, rowMajor(v.Shape)
	}
	if v.Op != hlo.Transpose || v.Operands[0].Op != hlo.Parameter {
		return nil, nil
	}
	return v.Operands[0], hlo.Pick(rowMajor(v.Operands[0].Shape), v.Dims)
}

// readDot wants the right operand's dimensions in the order of a stack: batch, contracting, free.
func readDot(p *product, dot *hlo.Value, strides []int) (weights *hlo.Value, t tracks) {
	left, right, dims := dot.Operands[0], dot.Operands[1], dot.Dot
	paired := slices.Concat(dims.RightBatch, dims.RightContract)
	if !slices.Equal(paired, hlo.Axes(len(paired))) {
		return nil, t
	}
	along := func(dims []int) layout { return strided(hlo.Pick(left.Shape, dims), hlo.Pick(strides, dims)) }
	batches, rows := along(dims.LeftBatch), along(hlo.OtherAxes(left.Rank(), slices.Concat(dims.LeftBatch, dims.LeftContract)))
	p.name, p.batches, p.columns, p.depth = "dot", batches.size(), right.Shape[len(paired):].Size(), along(dims.LeftContract)
	t.source = slices.Concat(batches, rows, layout{{p.columns, 0}})
	t.batch = layout{{p.batches, 1}, {rows.size() * p.columns, 0}}
	t.column = layout{{p.batches * rows.size(), 0}, {p.columns, 1}}
	return packedParameter(right, func(packed *hlo.Value) *hlo.Value { return Unpack(packed, p.columns).Reshape(right.Shape...) }), t
}

// readConvolution takes feature groups for batches.
func readConvolution(p *product, conv *hlo.Value, strides []int) (weights *hlo.Value, t tracks) {
	filter, w, last := conv.Operands[1], conv.Window, conv.Rank()-1
	if conv.BatchGroups != 1 || !basics.AllEqual(w.Low, 0) || !basics.AllEqual(w.High, 0) || !basics.AllEqual(w.BaseDilations, 1) {
		return nil, t
	}
	rows := layout{{conv.Shape[0], strides[0]}}
	for i, size := range w.Sizes {
		rows = append(rows, digit{conv.Shape[i+1], strides[i+1] * w.Strides[i]})
		p.depth = append(p.depth, digit{size, strides[i+1] * w.Dilations[i]})
	}
	channels := filter.Shape[last-1]
	p.name, p.batches, p.columns = "convolution", conv.FeatureGroups, conv.Shape[last]/conv.FeatureGroups
	p.depth = append(p.depth, digit{channels, strides[last]})
	t.source = append(rows, digit{p.batches, channels * strides[last]}, digit{p.columns, 0})
	t.batch = layout{{rows.size(), 0}, {p.batches, 1}, {p.columns, 0}}
	t.column = layout{{rows.size() * p.batches, 0}, {p.columns, 1}}
	return packedParameter(filter, func(packed *hlo.Value) *hlo.Value { return UnpackKernel(packed, filter.Shape) }), t
}

// shapeTiles chooses the tallest tile that is one panel wide. With too few rows for that, the tile
// spans more panels, so that there are enough sums to keep the multipliers busy.
func (p *product) shapeTiles(cpu target.Target) {
	const (
		// otherRegs is how many general registers a tile needs besides those of its rows.
		otherRegs = 7
		// tailVecs is how many registers a tail has to work in.
		tailVecs = 4
	)
	tallest := func(vectors int) int {
		if cpu.ByLane {
			return min((cpu.Vecs-tailVecs)/vectors, cpu.Vecs/(vectors+1)) // each row's source has a register too
		}
		return (cpu.Vecs - max(tailVecs, min(vectors, p.rows)+1+cpu.Borrows(p.kind))) / vectors // the shorter side of a step has registers too
	}
	panel := PanelWidth(cpu, p.columns) / cpu.Lanes
	if p.height = min(p.rows, tallest(panel)); !p.rowsSharePointer(cpu.ISA) {
		p.height = min(p.height, cpu.Regs()-otherRegs)
	}
	// Rows that lie a multiple of half a page apart fall in two of the first cache's sets at most.
	const aliasing, ways = 2048, 8
	if stride, _ := p.from[rowAxis].linear(); stride*p.sourceSize()%aliasing == 0 && !cpu.ByLane && ways*panel >= cpu.Chains {
		p.height = min(p.height, ways)
	}
	// Such a tile mostly waits for its weights, so it is not made so wide that some threads would fetch none.
	vectors, perThread := panel, basics.CeilDiv(p.columns, basics.CeilDiv(cpu.Threads, max(1, p.batches)))
	for p.height*vectors < cpu.Chains && p.height <= tallest(vectors+panel) &&
		vectors*cpu.Lanes < perThread && p.tail.fits((vectors+panel)*cpu.Lanes, cpu.Lanes) {
		vectors += panel
	}
	p.width = vectors * cpu.Lanes
}

// rowsSharePointer reports whether one register serves all the rows of a tile. They must be evenly spaced, and
// neighbours where offsets are short.
func (p *product) rowsSharePointer(isa *vector.ISA) bool {
	if isa.ShortOffsets {
		return p.rowsAreNeighbours()
	}
	_, linear := p.from[rowAxis].linear()
	return linear
}

// rowTiles returns how many tiles the rows make. Their heights differ by one at most, the taller first.
func (p *product) rowTiles() int { return basics.CeilDiv(p.rows, p.height) }

func (p *product) columnTiles() int { return basics.CeilDiv(p.columns, p.width) }

// firstRow returns the row at which a tile starts.
func (p *product) firstRow(tile int) int {
	tiles := p.rowTiles()
	return tile*(p.rows/tiles) + min(tile, p.rows%tiles)
}

// weightOffset returns the bytes from the start of a batch's weights to the top of a column.
func (p *product) weightOffset(column int) int {
	return (column/p.panelWidth*p.depth.size()*p.panelWidth + column%p.panelWidth) * floatSize
}

// weightBytes returns the size of one batch's weights.
func (p *product) weightBytes() int { return p.weightOffset(p.panels * p.panelWidth) }
