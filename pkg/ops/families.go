package ops

import (
	"github.com/trestle-ml/trestle/pkg/ops/core"
)

var families = []family{
	{"graph structure", core.Defs},
}
