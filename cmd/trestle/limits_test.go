package main

import (
	"strings"
	"testing"
)

func TestVariablesLimitACommandsOwnServices(t *testing.T) {
	for variable, want := range map[string]string{"TRESTLE_MAX_TENSOR=8": "--max-tensor", "TRESTLE_MAX_NODES=many": "TRESTLE_MAX_NODES cannot be"} {
		process := command(t.Context(), "run", frozenColours, orange)
		process.Env = append(process.Env, variable)
		if output, err := process.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("with %s: got %v, want a failure that names %s:\n%s", variable, err, want, output)
		}
	}
}
