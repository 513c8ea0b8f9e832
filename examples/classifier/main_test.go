package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheLossFalls(t *testing.T) {
	graphDef, err := network()
	if err != nil {
		t.Fatal(err)
	}
	var report strings.Builder
	if err := train(t.Context(), graphDef, &report); err != nil {
		t.Fatal(err)
	}
	var losses []float64
	var accuracy float64
	for line := range strings.Lines(report.String()) {
		var step int
		var loss float64
		if _, err := fmt.Sscanf(line, "step %d loss %f accuracy %f", &step, &loss, &accuracy); err != nil {
			t.Fatal(err)
		}
		losses = append(losses, loss)
	}
	if losses[len(losses)-1] > losses[0]/10 || accuracy < 0.95 {
		t.Errorf("the network did not learn:\n%s", &report)
	}
}
