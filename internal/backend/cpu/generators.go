// Package cpu runs programs on the processor, with generated code where it can and Go loops elsewhere.
package cpu

import (
	"log/slog"

	"github.com/trestle-ml/trestle/internal/backend/cpu/kernel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/loop"
	"github.com/trestle-ml/trestle/internal/backend/cpu/panel"
	"github.com/trestle-ml/trestle/internal/backend/cpu/portable"
	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
	"github.com/trestle-ml/trestle/internal/backend/cpu/tile"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/status"
)

// newGenerators returns, for one program, the generators that are offered each instruction in turn.
// The last has Go loops, and declines nothing.
func newGenerators(cpu target.Target) []kernel.Generator {
	if cpu.ISA == nil {
		return []kernel.Generator{portable.Generator{}}
	}
	return []kernel.Generator{tile.NewGenerator(cpu), loop.NewGenerator(cpu), panel.Generator{Target: cpu}, portable.Generator{}}
}

type fusion struct {
	kernel  *kernel.Kernel
	regions []*hlo.Block
}

// generate returns an instruction's kernel. Equal fusions share one, and one region, since networks repeat their layers.
func (e *executable) generate(v *hlo.Value) (*kernel.Kernel, error) {
	if v.Op != hlo.Fusion {
		return e.generateAnew(v)
	}
	fingerprint, err := v.Fingerprint()
	if err != nil {
		return nil, err
	}
	shared, found := e.fused[fingerprint]
	if !found {
		if shared.kernel, err = e.generateAnew(v); err != nil {
			return nil, err
		}
		shared.regions = v.Regions
		e.fused[fingerprint] = shared
	}
	v.Regions = shared.regions
	return shared.kernel, nil
}

// generateAnew returns the kernel of the first generator that makes one.
func (e *executable) generateAnew(v *hlo.Value) (k *kernel.Kernel, err error) {
	for i := 0; k == nil; i++ {
		if k, err = e.generators[i].Generate(v); err == nil {
			continue
		}
		err = status.From(err).At(v.Origin.Node, v.Origin.Op, v.Origin.Function)
		if e.device.strict || i == len(e.generators)-1 {
			return nil, err
		}
		slog.Warn("a kernel runs as Go loops, as its code could not be generated", "error", err)
	}
	return k, nil
}
