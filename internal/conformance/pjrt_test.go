//go:build pjrt

package conformance_test

import (
	"testing"

	"github.com/trestle-ml/trestle/internal/conformance"
	"github.com/trestle-ml/trestle/pkg/device/pjrt/pjrttest"
)

func TestRecordedOnPJRT(t *testing.T) {
	config := conformance.Config{Device: pjrttest.New(t), Remote: true}
	eachCase(t, suites(t), func(t *testing.T, c *conformance.Case) { replay(t, c, config) })
}
