//go:build !pjrt

package main

import "testing"

func TestTheDefaultBuildSaysHowToGetPJRT(t *testing.T) {
	trestle(t, 3, "run", colours, orange, "--device=pjrt:a.so").says("-tags pjrt")
	trestle(t, 3, "serve", "--listen=127.0.0.1:0", "--device=pjrt:a.so").says("-tags pjrt")
}
