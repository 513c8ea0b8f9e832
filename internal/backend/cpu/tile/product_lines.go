package tile

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// cutIntoLines makes the rows of a product with one batch into count batches that share its weights.
// It reports whether that is possible.
func (p *product) cutIntoLines(cpu target.Target, count int) bool {
	if p.batches > 1 || p.rows%count != 0 {
		return false
	}
	p.rows /= count
	placements := []*placement{&p.from, &p.tail.result}
	for i := range p.tail.inputs {
		placements = append(placements, &p.tail.inputs[i].at)
	}
	for _, at := range placements {
		parts, ok := at[rowAxis].split([]int{count, p.rows})
		if !ok {
			return false
		}
		at[batchAxis], at[rowAxis] = parts[0], parts[1]
	}
	p.shapeTiles(cpu)
	return true
}

// lineFunction returns the function that computes whole batches of a product, or nil for no product.
func lineFunction(c *compiler, p *product) *jit.Func {
	if p == nil {
		return nil
	}
	return c.function((&sweep{product: p, slab: p.whole(), blocks: 1, byRows: p.lines == 0, fetches: p.lines > 0 && p.width == p.panelWidth}).emit)
}

// runLine calls a product's lineFunction. The worker's words hold the addresses of the buffers, and the columns.
func (p *product) runLine(code *jit.Func, w *kernel.Worker, line int) {
	setRange(w, argBatch, line, line+1)
	setRange(w, argRow, 0, p.rows)
	call(code, w)
}

// byLines returns the kernel of a product that goes line by line, or nil if that would not pay. Within a line of an image
// the rows are evenly spaced, so tiles can be taller and take no division to find, which matters if the depth is short.
func (p *product) byLines(c *compiler) *kernel.Kernel {
	const shortestLine, linesPerThread, deepest = 24, 8, 300
	uneven := p.from[rowAxis]
	if len(uneven) < 2 {
		uneven = p.tail.result[rowAxis]
	}
	if len(uneven) < 2 || p.head != nil || p.depth.size() > deepest || p.weightBytes() > c.L2/8 {
		return nil
	}
	line, steps := *p, *p.tail
	line.tail, steps.inputs = &steps, slices.Clone(steps.inputs)
	lines := uneven[:len(uneven)-1].size()
	if p.rows < lines*shortestLine || lines < linesPerThread*c.Threads || !line.cutIntoLines(c.Target, lines) {
		return nil
	}
	s := &sweep{product: &line, slab: p.whole(), byRows: true, warms: p.rows*p.columns*p.tail.size() > c.L2/4}
	code, cycles := c.function(s.emit), line.rows*basics.CeilDiv(p.columns, c.Lanes)*p.depth.size()/2
	k := c.loop(p.name+p.tail.suffix(), lines, cycles, func(c *kernel.Call, w *kernel.Worker, start, end int) {
		p.bind(c, w)
		p.lookAhead(c, w, w.Resumes)
		setRange(w, argBatch, start, end)
		setRange(w, argRow, 0, line.rows)
		setRange(w, argColumn, 0, p.columns)
		call(code, w)
	})
	return c.opening(k, func(int) []kernel.Span { return []kernel.Span{p.weightsFrom(0, 0)} })
}
