package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

const (
	// Weights are cheap to read again for every row of tiles if they fit an eighth of the second-level cache, or if
	// they fit half of it and have a row for each weightsPerRow bytes to pay for their first coming from memory.
	weightsPerRow = 512
	// minBlockRows is enough rows to pay for reading the weights from memory once more.
	minBlockRows = 128
	// Passing rows between cores costs more than each core's reading all of some small weights, if it has ownRows to itself.
	ownRows = 48
	// maxCallCycles is a fraction of a millisecond. The garbage collector waits for a call of generated code to return.
	maxCallCycles = 1 << 21
)

// sweep is a product's tiles in the order in which they are computed, cut into items for threads to share.
//
// With small weights the sweep goes by rows of tiles, so that the source and the result are touched once and in
// order. Otherwise the rows are cut into blocks, and it goes by each block's columns of tiles, which share a panel
// and meanwhile fetch the next. Such a row or column is a strip. It is one item, or several where it is long, or
// there are too few strips to come out even among the threads.
type sweep struct {
	*product
	slab
	byRows bool
	// fetches is set if tiles fetch the next panel, and warms if each first asks for the memory that its tail will touch.
	fetches, warms bool
	// chunk is how many steps of the depth the tiles take at a time, if the weights stream through the first-level cache.
	chunk int
	// together is how many batches an item covers: all of them if they share cache lines, as feature groups do.
	together int
	// A batch has some blocks, a block some strips, and a strip some items.
	blocks, strips, perStrip int
	code                     *jit.Func
}

// slab is the part of a product's depth that one sweep covers. Between slabs, the sums wait in the result.
type slab struct {
	// steps says where its elements lie in a row of the source, and start where it starts.
	steps layout
	start position
	// resumes is set for all slabs but the first, and finishes for the last.
	resumes, finishes bool
}

func (p *product) whole() slab { return slab{steps: p.depth, finishes: true} }

// slabs cuts up the depth if a block's source and two panels would not otherwise stay in the second-level cache.
func (p *product) slabs(cpu target.Target) (slabs []slab) {
	stepBytes := 2*p.panelWidth*floatSize + min(p.rows, minBlockRows)*p.freshBytes()/max(1, p.depth.size())
	count := basics.CeilDiv(p.depth.size()*stepBytes, cpu.L2)
	if count < 2 || p.panels == 1 || p.rowTiles() == 1 || p.head != nil || p.tail.size() != floatSize || p.arrange(cpu, p.whole()).chunk > 0 {
		return []slab{p.whole()}
	}
	outer, inner := p.depth[0], p.depth[1:]
	for size, first := basics.CeilDiv(outer.size, count), 0; first < outer.size; first += size {
		slabs = append(slabs, slab{
			steps:   slices.Concat(layout{{min(size, outer.size-first), outer.stride}}, inner),
			start:   position{first * outer.stride * p.sourceSize(), first * inner.size() * p.panelWidth * floatSize},
			resumes: first > 0, finishes: first+size >= outer.size,
		})
	}
	return slabs
}

// arrange returns the sweep of a slab, without its code.
func (p *product) arrange(cpu target.Target, part slab) *sweep {
	s := &sweep{product: p, slab: part, together: 1, blocks: 1, strips: p.rowTiles()}
	stripTiles := p.columnTiles()
	s.byRows = p.weightBytes() <= min(cpu.L2/2, max(cpu.L2/8, p.rows*weightsPerRow)) && p.batches*p.rowTiles() >= p.columnTiles() || p.columnTiles() == 1
	if !s.byRows {
		// A block of the source stays in the second-level cache while the weights stream past it.
		rowBytes := max(1, p.freshBytes()*part.steps.size()/p.depth.size())
		s.blocks, s.strips = max(1, p.rows/max(minBlockRows, cpu.L2/2/rowBytes)), p.columnTiles()
		if p.ownsRows(cpu) {
			s.blocks = basics.RoundUp(s.blocks, cpu.Threads)
		}
		stripTiles = p.rowTiles() / s.blocks
	} else if p.from.interleaved() && p.tail.result.interleaved() && p.batches*p.weightBytes() <= cpu.L2/2 {
		s.together = p.batches
	}
	s.fetches = !s.byRows && p.panels > 1 && p.width == p.panelWidth
	// A large result is not in the cache, and another core has probably read where a smaller one will lie.
	s.warms = part.finishes && (p.batches*p.rows*p.columns*p.tail.size() > cpu.L2/4 || cpu.Threads > 1 && !s.byRows)
	s.perStrip = 1 // for cycles to estimate a whole strip
	s.perStrip = evenParts(p.batches/s.together*s.blocks*s.strips, basics.CeilDiv(s.cycles(cpu.Lanes), maxCallCycles), stripTiles, cpu.Threads)
	if s.perStrip == 1 && s.blocks == 1 {
		s.chunk = s.chunkFor(cpu)
	}
	return s
}

// ownsRows reports whether threads had better share out the rows than the columns.
func (p *product) ownsRows(cpu target.Target) bool {
	return p.weightBytes() <= 2*cpu.L2 && p.rows >= ownRows*cpu.Threads
}

// evenParts returns into how few parts, from least up to most, each of count things must be cut for threads to have nearly equal shares.
func evenParts(count, least, most, threads int) int {
	const idlePercent = 6
	for parts := max(1, least); parts < most; parts++ {
		if busiest := basics.RoundUp(count*parts, threads); (busiest-count*parts)*100 <= idlePercent*busiest {
			return parts
		}
	}
	return max(1, most)
}

func (p *product) sweep(c *compiler, part slab) *sweep {
	s := p.arrange(c.Target, part)
	if p.head != nil {
		p.head.compile(c, s)
	}
	s.code = c.function(s.emit)
	return s
}

// freshBytes estimates how much of the source a row reads that the row before it did not.
func (p *product) freshBytes() int {
	fresh := p.rowLength()
	if rows := p.from[rowAxis]; len(p.depth) > 1 && len(rows) > 0 && rows[len(rows)-1].stride > 1 {
		fresh = min(fresh, 2*rows[len(rows)-1].stride)
	}
	return fresh * p.sourceSize()
}

func (s *sweep) perBlock() int { return s.strips * s.perStrip }

func (s *sweep) items() int { return s.batches / s.together * s.blocks * s.perBlock() }

// cycles estimates the time of an item.
func (s *sweep) cycles(lanes int) int {
	const tileOverhead = 8
	vectors := s.together * s.rows * basics.CeilDiv(s.columns, lanes) / (s.blocks * s.perBlock())
	// Two multiply-adds start in a cycle, but a single row waits for a load from beyond the first cache for each.
	return vectors * (s.steps.size() + tileOverhead) * max(1, 4/s.rows) / 2
}

// run computes items start up to end. The worker's words hold the addresses of the buffers.
func (s *sweep) run(c *kernel.Call, w *kernel.Worker, start, end int) {
	aims := s.fetches && s.finishes && w.Last && c.NextOpening != nil
	for start < end {
		// Each call takes whole batches, whole strips of one block, or items of one strip.
		line, strip, item := start/s.perBlock(), start%s.perBlock()/s.perStrip, start%s.perStrip
		batch, block := line/s.blocks, line%s.blocks
		batches, strips, items := 1, 1, min(end-start, s.perStrip-item)
		if items == s.perStrip {
			strips = min((end-start)/items, s.strips-strip)
		}
		if aims && strips > 1 && start+strips*items == end {
			strips-- // the last one fetches for the next kernel
		}
		if s.blocks == 1 && strips*items == s.perBlock() {
			batches = (end - start) / s.perBlock()
		}
		setRange(w, argBatch, batch, batch+batches*s.together)
		if s.byRows {
			tiles := s.columnTiles()
			setRange(w, argRow, s.firstRow(strip), s.firstRow(strip+strips))
			setRange(w, argColumn, item*tiles/s.perStrip*s.width, (item+items)*tiles/s.perStrip*s.width)
		} else {
			row := func(item int) int {
				return s.firstRow((block*s.perStrip + item) * s.rowTiles() / (s.blocks * s.perStrip))
			}
			setRange(w, argRow, row(item), row(item+items))
			setRange(w, argColumn, strip*s.width, (strip+strips)*s.width)
			w.Words[argAhead] = uintptr(s.weightOffset(s.width) + item*s.steps.size()/s.perStrip*s.panelWidth*floatSize)
			if aims && start+batches*strips*items == end {
				s.aimAtNext(c, w, batch, strip*s.width)
			}
		}
		if s.head != nil {
			s.runWithHead(w)
		} else {
			call(s.code, w)
		}
		start += batches * strips * items
	}
}

// firstWeights returns the weights that an item starts with.
func (s *sweep) firstWeights(item int) []kernel.Span {
	column := item % s.perBlock() / s.perStrip * s.width
	if s.byRows {
		column = item % s.perStrip * s.columnTiles() / s.perStrip * s.width
	}
	return []kernel.Span{s.weightsFrom(item/s.perBlock()/s.blocks, column)}
}

func (p *product) build(c *compiler) *kernel.Kernel {
	p.looksAhead = p.rows > fewRows
	if s := p.sparse(c.Target); s != nil {
		return s.orPlain(c, p.plain(c))
	}
	return p.plain(c)
}

func (p *product) plain(c *compiler) *kernel.Kernel {
	if k := p.byLines(c); k != nil {
		return k
	}
	var loops []*kernel.Kernel
	for _, part := range p.slabs(c.Target) {
		s := p.sweep(c, part)
		loop := c.loop("", s.items(), s.cycles(c.Lanes), func(c *kernel.Call, w *kernel.Worker, start, end int) {
			p.bind(c, w)
			w.Words[argSource] += uintptr(s.start.source)
			w.Words[argWeights] += uintptr(s.start.weights)
			p.head.begin(w)
			p.lookAhead(c, w, w.Resumes)
			s.run(c, w, start, end)
		})
		loops = append(loops, c.opening(loop, s.firstWeights))
	}
	k := kernel.Sequence(p.head.prefix()+p.name+p.tail.suffix(), loops...)
	k.WorkerScratch = p.head.scratchBytes()
	return k
}
