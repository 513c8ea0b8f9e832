package tile

import (
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// busy returns the share of some threads' time that equal items fill.
func busy(items, threads int) float64 {
	return float64(items) / float64(basics.RoundUp(items, threads))
}

func onManyThreads(check func(cpu target.Target)) {
	for _, threads := range []int{2, 16, 64} {
		cpu, _ := target.Lookup(tested.Name)
		cpu.Threads = threads
		check(cpu)
	}
}

// firstSweep returns the schedule of the first slab of a product by packed weights.
func firstSweep(t *testing.T, cpu target.Target, rows, depth, columns int) *sweep {
	width := PanelWidth(cpu, columns)
	v := fusionOf(t, shapes{{rows, depth}, {1, basics.CeilDiv(columns, width), depth, width}}, func(p []*hlo.Value) *hlo.Value {
		return p[0].MatMul(Unpack(p[1], columns).Reshape(depth, columns))
	})
	p := choose(cpu, v.Regions[0]).(*product)
	return p.arrange(cpu, p.slabs(cpu)[0])
}

func TestProductsKeepManyThreadsBusy(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		for _, size := range [][3]int{{128, 1024, 1024}, {128, 3072, 768}, {49, 2048, 512}, {49, 960, 320}, {196, 256, 1024}, {3136, 64, 256}, {784, 128, 512}} {
			s := firstSweep(t, cpu, size[0], size[1], size[2])
			if ranges := basics.CeilDiv(s.items(), evenGrain(s.items(), s.cycles(cpu.Lanes), cpu.Threads)); busy(ranges, cpu.Threads) < 0.7 {
				t.Errorf("%v makes %d ranges for %d threads", size, ranges, cpu.Threads)
			}
		}
	})
}

func TestOnlyProductsOfFewRowsStreamTheirWeights(t *testing.T) {
	const depth, columns = 1001, 250
	for _, name := range []string{"avx2", "avx512"} {
		cpu, _ := target.Lookup(name)
		cpu.Threads = 2
		for rows, want := range map[int]bool{9: true, 64: false} {
			if chunk := firstSweep(t, cpu, rows, depth, columns).chunk; chunk > 0 != want {
				t.Errorf("on %s, %d rows take chunks of %d steps", name, rows, chunk)
			}
		}
	}
}

func TestWinogradKeepsManyThreadsBusy(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		for _, size := range [][2]int{{56, 64}, {28, 128}, {14, 256}} {
			side, channels, form := size[0], size[1], Winograds(3, 3)[0]
			width := PanelWidth(cpu, channels)
			v := fusionOf(t, shapes{{1, side, side, channels}, {form.Points(), channels / width, channels, width}, {3, 3, channels, channels}}, func(p []*hlo.Value) *hlo.Value {
				return p[0].Convolve(p[2], hlo.Window{Low: []int{1, 1}, High: []int{1, 1}}, 1, 1)
			})
			w := choose(cpu, v.Regions[0]).(*winograd)
			d := w.divide(cpu)
			if items := basics.CeilDiv(w.patchCount(), d.patches) * basics.CeilDiv(w.panels, d.panels); busy(items, cpu.Threads) < 0.75 {
				t.Errorf("%v makes %d items for %d threads", size, items, cpu.Threads)
			}
		}
	})
}

func TestAWideWindowMakesShortItems(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		const taps, in, out = 15, 16, 256
		width := PanelWidth(cpu, out)
		v := fusionOf(t, shapes{{1, 1024, 1024, in}, {1, out / width, taps * taps * in, width}}, func(p []*hlo.Value) *hlo.Value {
			return p[0].Convolve(UnpackKernel(p[1], []int{taps, taps, in, out}), hlo.Window{}, 1, 1)
		})
		p := choose(cpu, v.Regions[0]).(*product)
		if cycles := p.arrange(cpu, p.slabs(cpu)[0]).cycles(cpu.Lanes); cycles > maxCallCycles {
			t.Errorf("an item takes %d cycles on %d threads", cycles, cpu.Threads)
		}
	})
}

func TestWinogradOfManyChannelsMakesShortCallsInLittleScratch(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		for _, size := range [][2]int{{512, 512}, {2048, 2048}, {16, 1 << 14}, {1 << 14, 64}} {
			in, out, form := size[0], size[1], Winograds(3, 3)[0]
			width := PanelWidth(cpu, out)
			v := fusionOf(t, shapes{{8, 64, 64, in}, {form.Points(), out / width, in, width}, {3, 3, in, out}}, func(p []*hlo.Value) *hlo.Value {
				return p[0].Convolve(p[2], hlo.Window{}, 1, 1)
			})
			w := choose(cpu, v.Regions[0]).(*winograd)
			d := w.divide(cpu)
			columns := d.panels * width
			cycles := min(w.Points(), w.pointsPerCall(d.patches, columns)) * d.patches * in * columns / cpu.Lanes / 2
			if scratch := w.Points() * d.patches * max(in, columns) * floatSize; cycles > 2*maxCallCycles || scratch > 16<<20 {
				t.Errorf("%v on %d threads takes %d cycles in a call, and %d bytes", size, cpu.Threads, cycles, scratch)
			}
		}
	})
}
