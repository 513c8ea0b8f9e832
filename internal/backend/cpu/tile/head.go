package tile

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// head is the elementwise steps that make a product's source, such as a norm's scale, shift and activation. Each
// thread computes the rows that it is about to multiply into its scratch, so the source is never stored whole.
type head struct {
	steps *tail
	depth int
	// capacity is how many rows the scratch holds.
	capacity int
	code     *jit.Func
}

// The worker's last words say which rows its scratch holds.
const heldRow, heldRowEnd = len(kernel.Worker{}.Words) - 2, len(kernel.Worker{}.Words) - 1

// readHead returns the head that computes source, or nil.
func (p *product) readHead(cpu target.Target, region *hlo.Block, source *hlo.Value) *head {
	depth := p.rowLength()
	if p.batches > 1 || !p.readsDenseRows() || p.rows*depth != source.Size() {
		return nil
	}
	steps, _ := readSteps(region, nil, source, pixelTracks(p.rows, depth), dense(source.Size()))
	if steps == nil || !steps.fits(cpu.Lanes, cpu.Lanes) || !steps.fits(headVecs*cpu.Lanes, cpu.Lanes) {
		return nil
	}
	steps.isHead = true
	return &head{steps: steps, depth: depth}
}

// HeadPays reports whether a region is a product with a head, and is likely to beat the two apart.
func HeadPays(cpu target.Target, region *hlo.Block) bool {
	const cheap = 8
	p, ok := choose(cpu, region).(*product)
	if !ok || p.head == nil || p.head.depth < cpu.Lanes || p.height*p.head.rowBytes() > cpu.L2/4 {
		return false
	}
	if p.head.steps.dtype().IsInteger() {
		return false // the kernel that finds a row's range quantises it while it is at hand
	}
	// A head rules out slabs and the skipping of zeros, and threads that share a row's columns each compute that row.
	h := p.head
	p.head = nil
	return len(p.slabs(cpu)) == 1 && p.sparse(cpu) == nil && (h.steps.cost <= cheap || p.arrange(cpu, p.whole()).byRows)
}

func (h *head) rowBytes() int { return h.depth * h.steps.size() }

// prefix, scratchBytes and begin take nil for no head.
func (h *head) prefix() string {
	if h == nil {
		return ""
	}
	return "head+"
}

func (h *head) scratchBytes() int {
	if h == nil {
		return 0
	}
	return h.capacity * h.rowBytes()
}

func (h *head) compile(c *compiler, s *sweep) {
	// Rows that are used once stay in the first cache. Those of a block are kept for each of its panels.
	tiles := basics.CeilDiv(s.rowTiles(), s.blocks)
	if s.byRows {
		tiles = min(tiles, max(1, c.L1/8/(s.height*h.rowBytes())))
	}
	h.capacity, h.code = tiles*s.height, c.function(h.emit)
}

// begin forgets the rows in scratch, unless the thread goes on from its last range.
func (h *head) begin(w *kernel.Worker) {
	if h != nil && !w.Resumes {
		setRange(w, heldRow, 0, 0)
	}
}

// headVecs is how many vectors of a row are computed at once.
const headVecs = 16

// emit generates the function that computes a range of rows.
func (h *head) emit(a *vector.Asm) {
	a.HoldConstants()
	row, column, width := a.Reg(), a.Reg(), headVecs*a.Lanes()
	some := func(count int) {
		var cells []cell
		for first := 0; first < count; first += a.Lanes() {
			cells = append(cells, cell{column: first, lanes: min(a.Lanes(), count-first)})
		}
		h.steps.emit(a, [axisCount]vector.Integer{vector.Imm(0), row, column}, cells)
	}
	a.Set(row, arg(a, argRow))
	a.While(row, vector.LT, arg(a, argRowEnd), func() {
		eachRun(a, column, width, h.depth, some)
		a.Advance(row, 1)
	})
}

// runWithHead computes the tiles that the worker's words name, as many rows at a time as its scratch holds.
func (s *sweep) runWithHead(w *kernel.Worker) {
	h, result, short := s.head, w.Words[argResult], s.rows/s.rowTiles()
	taller := s.rows % s.rowTiles() * (short + 1)
	for first, last := int(w.Words[argRow]), int(w.Words[argRowEnd]); first < last; {
		end := last
		if last-first > h.capacity {
			for end = first; end+s.height <= first+h.capacity; end += short {
				if end < taller {
					end++
				}
			}
		}
		base, made := int(w.Words[heldRow]), int(w.Words[heldRowEnd])
		if first < base || first > made || end > base+h.capacity {
			base, made = first, first
		}
		// Both functions are told where the whole source would have to start for these rows to fall in scratch.
		source := uintptr(w.Scratch) - uintptr(base*h.rowBytes())
		if made < end {
			w.Words[argResult] = source
			setRange(w, argRow, made, end)
			call(h.code, w)
			setRange(w, heldRow, base, end)
		}
		w.Words[argSource], w.Words[argResult], w.Words[argBatch] = source, result, 0
		setRange(w, argRow, first, end)
		call(s.code, w)
		first = end
	}
}
