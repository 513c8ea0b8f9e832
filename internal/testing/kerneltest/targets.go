package kerneltest

import (
	"fmt"
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/cpu/target"
)

// OnEachTarget is a TestMain. It runs a package's tests once for each target that this processor has
// generated code for, with that target in tested.
func OnEachTarget(m *testing.M, tested *target.Target) {
	for _, runnable := range target.Generated() {
		// The usual caches and two threads, so that kernels have the same forms on every machine.
		*tested, _ = target.Lookup(runnable.Name)
		tested.Threads = 2
		fmt.Println("target", tested.Name)
		if m.Run() != 0 {
			return
		}
	}
}
