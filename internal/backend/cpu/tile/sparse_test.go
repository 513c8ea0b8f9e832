package tile

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// skippingDot returns a dot that offers the skipping of zeros, and its form that does.
func skippingDot(t *testing.T, cpu target.Target, rows, depth, columns int) (*hlo.Value, *sparse) {
	if !cpu.Sifts {
		t.Skip("the target skips no zeros")
	}
	b, width := hlo.NewBuilder(), PanelWidth(cpu, columns)
	types := []hlo.Type{
		{DType: tensor.Float32, Shape: tensor.Shape{rows, depth}},
		{DType: tensor.Float32, Shape: tensor.Shape{1, basics.CeilDiv(columns, width), depth, width}},
		{DType: tensor.Bool},
	}
	region := b.Region(types, func(p []*hlo.Value) []*hlo.Value {
		return []*hlo.Value{p[0].MatMul(Unpack(p[1], columns).Reshape(depth, columns))}
	})
	v := b.Fusion(Kind, region, basics.Map(types, b.Parameter)...)[0].Operands[0]
	s := choose(cpu, region).(*product).sparse(cpu)
	if s == nil {
		t.Fatalf("%dx%d by %dx%d skips no zeros", rows, depth, depth, columns)
	}
	return v, s
}

// Which of the two runs depends on all the rows of a call, so they must not differ in any digit.
func TestSkippingZerosGivesTheBitsOfPlainTiles(t *testing.T) {
	random, cpu := rand.New(rand.NewPCG(5, 6)), tested
	sizes := [][3]int{{1, 1000, 250}, {16, 64, 128}, {49, 961, 160}, {300, 130, 257}, {130, 9000, 128}}
	// The first cache decides how long a block is. Only long blocks pay at 200 columns.
	for _, cache := range []struct {
		bytes int
		sizes [][3]int
	}{{32 << 10, sizes}, {48 << 10, append(sizes, [3]int{1, 1000, 200})}} {
		cpu.L1 = cache.bytes
		for _, size := range cache.sizes {
			v, s := skippingDot(t, cpu, size[0], size[1], size[2])
			operands := kerneltest.RandomFor(random, v.Operands)
			for i, x := range tensor.Data[float32](operands[0]) {
				tensor.Data[float32](operands[0])[i] = max(x, 0)
			}
			g := NewGenerator(cpu)
			c := &compiler{Target: cpu, library: &g.Library}
			kernels := []*kernel.Kernel{s.build(c), s.plain(c)}
			if err := g.Seal(); err != nil || c.err != nil {
				t.Fatal(err, c.err)
			}
			skipping, plain := kerneltest.Run(t, kernels[0], v, operands)[0], kerneltest.Run(t, kernels[1], v, operands)[0]
			if !bytes.Equal(skipping.Bytes(), plain.Bytes()) {
				t.Errorf("%v with a cache of %d: %v", size, cpu.L1, kerneltest.Compare(skipping, plain, 0))
			}
			if err := g.Close(); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestOnlyWidthsThatFillTheirTilesSuitSkipping(t *testing.T) {
	for columns, want := range map[int]bool{24: false, 128: true, 192: false, 256: true, 1000: true} {
		if got := SkippingSuits(target.AVX512, 768, columns); got != want {
			t.Errorf("%d columns suit skipping: %v", columns, got)
		}
	}
}

func TestSamplesTellHowDenseASourceIs(t *testing.T) {
	const rows, depth = 50, 1000
	_, s := skippingDot(t, tested, rows, depth, 256)
	random, source := rand.New(rand.NewPCG(7, 8)), make([]float32, rows*depth)
	for name, c := range map[string]struct {
		isZero func(row, step int) bool
		pays   bool
	}{
		"half at random":      {func(int, int) bool { return random.IntN(2) == 0 }, true},
		"every other channel": {func(_, step int) bool { return step%2 == 0 }, true},
		"the later rows":      {func(row, _ int) bool { return row >= rows/2 }, true},
		"the later channels":  {func(_, step int) bool { return step >= depth/2 }, true},
		"a tenth":             {func(int, int) bool { return random.IntN(10) == 0 }, false},
		"the first row":       {func(row, _ int) bool { return row == 0 }, false},
	} {
		for i := range source {
			if source[i] = 1; c.isZero(i/depth, i%depth) {
				source[i] = 0
			}
		}
		if got := s.paysFor(s.sampled(), unsafe.Pointer(&source[0])); got != c.pays {
			t.Errorf("with zeros in %s, skipping pays: %v", name, got)
		}
	}
}

func TestSkippingZerosKeepsManyThreadsBusyInShortCalls(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		for _, size := range [][3]int{{128, 1024, 1024}, {49, 512, 2048}, {196, 256, 1024}, {3136, 64, 256}, {128, 1 << 16, 1024}} {
			_, s := skippingDot(t, cpu, size[0], size[1], size[2])
			if items := s.parts * s.groups(); busy(items, cpu.Threads) < 0.7 {
				t.Errorf("%v makes %d items for %d threads", size, items, cpu.Threads)
			}
			for _, part := range s.stretches(cpu.Lanes) {
				if cycles := s.rows / s.parts * part.blocks * part.steps * s.group / cpu.Lanes / 2; cycles > maxCallCycles {
					t.Errorf("%v makes a call of %d cycles", size, cycles)
				}
			}
		}
	})
}
