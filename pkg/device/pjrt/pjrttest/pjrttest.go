// Package pjrttest gives tests the PJRT plug-in that they are to run on.
//
// This package is internal to Trestle and may change in any release.
package pjrttest

import (
	"os"
	"testing"

	"github.com/trestle-ml/trestle/pkg/device/pjrt"
)

// Plugin returns the path in TRESTLE_TEST_PLUGIN.
func Plugin(t testing.TB) string {
	path := os.Getenv("TRESTLE_TEST_PLUGIN")
	if path == "" {
		t.Fatal("set TRESTLE_TEST_PLUGIN to a PJRT plug-in: pkg/device/pjrt/testdata/build-plugin makes one")
	}
	return path
}

// New starts a device on the plug-in, until the test ends.
func New(t testing.TB, changes ...func(*pjrt.Config)) *pjrt.Device {
	config := pjrt.Config{Plugin: Plugin(t), MaxCallBytes: 4 << 30}
	for _, change := range changes {
		change(&config)
	}
	d, err := pjrt.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}
