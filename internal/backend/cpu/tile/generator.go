// Package tile generates the kernels that keep a tile of results in registers: products (dot
// and convolution), Winograd convolution, attention, and windows (depthwise convolution and pooling).
//
// Products take float32, bfloat16 or integers, and windows float32 or integers. A tail loads and stores any type of up to 32 bits.
//
// Each is a Fusion whose region holds one such core and its tail: elementwise steps, reshapes and
// transposes, which are finished before the tile is stored, perhaps as a part of a larger tensor. A product may have
// a head too, of such steps before it. A region may also be a chain of fusions.
// The passes that build them use the functions here to lay out weights, and to ask what a kernel can do.
package tile

import (
	"cmp"
	"errors"
	"slices"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/jit"
	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// Kind is the Text of the fusions that this package runs.
const Kind = "tile"

// algorithm is a way to compute one region.
type algorithm interface {
	build(c *compiler) *kernel.Kernel
}

// choose returns the algorithm that suits a region, or nil.
func choose(cpu target.Target, region *hlo.Block) algorithm {
	if ch := readChain(cpu, region); ch != nil {
		return ch
	}
	if at := readAttention(cpu, region); at != nil && len(at.misplaced()) == 0 {
		return at
	}
	return chooseStage(cpu, region)
}

// chooseStage is choose for a region with one core.
func chooseStage(cpu target.Target, region *hlo.Block) algorithm {
	core := findCore(region)
	if core == nil {
		return nil
	}
	if w := readWindow(cpu, region, core); w != nil {
		return w
	}
	if w := readWinograd(cpu, region, core); w != nil {
		return w
	}
	if p := readProduct(cpu, region, core); p != nil {
		return p
	}
	return nil
}

// Accepts reports whether there is a kernel for a valid region.
func Accepts(cpu target.Target, region *hlo.Block) bool { return choose(cpu, region) != nil }

// Generator makes the tile kernels of one program.
type Generator struct {
	target.Target
	jit.Library
}

// NewGenerator returns a generator of code for a target.
func NewGenerator(cpu target.Target) *Generator { return &Generator{Target: cpu} }

// Generate returns the kernel for a tile fusion, and declines anything else.
func (g *Generator) Generate(v *hlo.Value) (*kernel.Kernel, error) {
	if v.Op != hlo.Fusion || v.Text != Kind {
		return nil, nil
	}
	chosen := choose(g.Target, v.Regions[0])
	if chosen == nil {
		return nil, errors.New("no tile kernel computes this region")
	}
	c := &compiler{Target: g.Target, library: &g.Library}
	if k := chosen.build(c); c.err == nil {
		k.Name = narrowPrefix(v.Regions[0]) + k.Name
		return keepingRest(k, v), nil
	}
	return nil, c.err
}

// narrowPrefix returns what starts the name of a kernel that does not multiply float32.
func narrowPrefix(region *hlo.Block) (prefix string) {
	region.Walk(func(v *hlo.Value) {
		if v.IsProduct() && v.DType.IsInteger() {
			prefix = "integer:"
		} else if v.IsNarrowProduct() {
			prefix = "bfloat16:"
		}
	})
	return prefix
}

// keepingRest makes a kernel that stores a part of its result copy the rest, if the buffer plan could not leave that in place.
func keepingRest(k *kernel.Kernel, v *hlo.Value) *kernel.Kernel {
	if part, run := v.Part(), k.Run; part != nil {
		bytes := v.Types[0].Bytes()
		k.Run = func(c *kernel.Call) {
			if whole, result := c.Buffers[part.Whole], c.Buffers[len(c.Buffers)-1]; whole != result {
				copy(kernel.Slice[byte](result, bytes), kernel.Slice[byte](whole, bytes))
			}
			run(c)
		}
	}
	return k
}

// compiler makes the functions of one kernel.
type compiler struct {
	target.Target
	library *jit.Library
	// err is set if a function does not fit the instruction set, as when an offset passes 32 bits.
	err error
}

func (c *compiler) function(emit func(a *vector.Asm)) *jit.Func {
	a := c.New()
	emit(a)
	code, err := a.Finish()
	c.err = cmp.Or(c.err, err)
	return c.library.Add(code)
}

// loop returns a kernel that is one parallel loop over items of some cycles each. Its ranges come out even among the threads.
func (c *compiler) loop(name string, items, cycles int, body kernel.Body) *kernel.Kernel {
	return kernel.Loop(name, items, evenGrain(items, cycles, c.Threads), body)
}

func evenGrain(items, cycles, threads int) int {
	ranges := max(basics.CeilDiv(items, kernel.Grain(cycles)), min(items, kernel.Shares(items*cycles, threads)))
	if ranges > threads {
		ranges = ranges / threads * threads
	}
	// Ranges are all of one size but the last, so a smaller one may fit better.
	grain := basics.CeilDiv(items, ranges)
	for smaller, least := grain-1, max(1, grain/2, grain-threads); ranges > 1 && smaller >= least; smaller-- {
		if longestShare(items, smaller, threads) < longestShare(items, grain, threads) {
			grain = smaller
		}
	}
	return grain
}

func longestShare(items, grain, threads int) int {
	return basics.CeilDiv(basics.CeilDiv(items, grain), threads) * grain
}

// The words that generated functions take. Each function uses some of them.
const (
	argSource = iota
	argWeights
	argResult
	argBuffers // the address of Call.Buffers, for the inputs of a tail
	argBatch
	argBatchEnd
	argRow
	argRowEnd
	argColumn
	argColumnEnd
	argAhead // how many bytes past its own panel a product starts to fetch
	argNext  // the address from which a product goes on fetching the weights of the next kernel
	argNextEnd
	argNextSpan // how many spans of those weights have been begun
	argWrap     // how many taps are left when a window's source has reached the last line of its ring
	argTaps     // and one more for each further dimension of a window
)

func arg(a *vector.Asm, word int) vector.Mem { return vector.At(a.Args, 8*word) }

// operands says which of a fusion's operands its core reads.
type operands struct{ source, weights int }

func operandsOf(region *hlo.Block, source, weights *hlo.Value) operands {
	return operands{slices.Index(region.Params, source), max(0, slices.Index(region.Params, weights))}
}

// bind puts the addresses of a call's buffers in a worker's words.
func (o operands) bind(c *kernel.Call, w *kernel.Worker) {
	w.Words[argSource] = uintptr(c.Buffers[o.source])
	w.Words[argWeights] = uintptr(c.Buffers[o.weights])
	w.Words[argResult] = uintptr(c.Buffers[len(c.Buffers)-1])
	w.Words[argBuffers] = uintptr(unsafe.Pointer(&c.Buffers[0]))
}

// setRange sets a word and the one after it.
func setRange(w *kernel.Worker, word, start, end int) {
	w.Words[word], w.Words[word+1] = uintptr(start), uintptr(end)
}

func call(f *jit.Func, w *kernel.Worker) { f.Call(unsafe.Pointer(&w.Words)) }
