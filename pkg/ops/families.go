package ops

import (
	"github.com/trestle-ml/trestle/pkg/ops/core"
	"github.com/trestle-ml/trestle/pkg/ops/nn"
)

var families = []family{
	{"graph structure", core.Defs},
	{"neural networks", nn.Defs},
}
