package tile

import (
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

func dotKernel(t *testing.T, cpu target.Target, rows, depth, columns int) *kernel.Kernel {
	width := PanelWidth(cpu, columns)
	k, err := NewGenerator(cpu).Generate(fusionOf(t, shapes{{rows, depth}, {1, basics.CeilDiv(columns, width), depth, width}}, func(p []*hlo.Value) *hlo.Value {
		return p[0].MatMul(Unpack(p[1], columns).Reshape(depth, columns))
	}))
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestThreadsThatShareOutColumnsOpenWithTheirOwnWeights(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		const depth, columns = 512, 4096
		k, share := dotKernel(t, cpu, 32, depth, columns), depth*columns*floatSize/cpu.Threads
		if len(k.Opening) != cpu.Threads {
			t.Fatalf("%d of %d threads have an opening", len(k.Opening), cpu.Threads)
		}
		for thread, spans := range k.Opening {
			span, panel := spans[0], depth*PanelWidth(cpu, columns)*floatSize
			if span.Buffer != 1 || span.Start <= thread*share-2*panel || span.Start >= thread*share+2*panel || span.Bytes <= 0 || span.Bytes > cpu.L2/2 {
				t.Errorf("thread %d of %d, whose share is %d bytes, opens with %+v", thread, cpu.Threads, share, span)
			}
		}
	})
}

func TestThreadsThatShareOutRowsOpenWithAllTheWeights(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		for thread, spans := range dotKernel(t, cpu, 1<<14, 64, 16).Opening {
			if want := (kernel.Span{Buffer: 1, Bytes: 64 * 16 * floatSize}); spans[0] != want {
				t.Errorf("thread %d of %d opens with %+v, want %+v", thread, cpu.Threads, spans[0], want)
			}
		}
	})
}

func TestEveryThreadFetchesWeightsForASingleRow(t *testing.T) {
	onManyThreads(func(cpu target.Target) {
		k := dotKernel(t, cpu, 1, 4096, cpu.Threads*cpu.PanelVecs*cpu.Lanes)
		if ranges := basics.CeilDiv(k.Count, k.Grain); ranges < cpu.Threads {
			t.Errorf("a panel for each of %d threads makes %d ranges", cpu.Threads, ranges)
		}
	})
}
