package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/trestle-ml/trestle/pkg/client"
)

// medianProfile returns a result whose profile has each kernel's median sample among those of several results.
func medianProfile(results []*client.Result) *client.Result {
	var kernels []client.Sample
	samples := map[client.Sample][]client.Sample{}
	for _, result := range results {
		for _, s := range result.Profile {
			kernel := client.Sample{Node: s.Node, Op: s.Op, Kernel: s.Kernel}
			if samples[kernel] == nil {
				kernels = append(kernels, kernel)
			}
			samples[kernel] = append(samples[kernel], s)
		}
	}
	median := &client.Result{Kernels: results[0].Kernels}
	for _, kernel := range kernels {
		sorted := slices.SortedFunc(slices.Values(samples[kernel]), slowestFirst)
		median.Profile = append(median.Profile, sorted[len(sorted)/2])
	}
	return median
}

func slowestFirst(a, b client.Sample) int { return cmp.Compare(b.Time, a.Time) }

// printProfile lists the kernels, the slowest first, each under the node that does most of its work.
func printProfile(result *client.Result) error {
	samples := slices.SortedStableFunc(slices.Values(result.Profile), slowestFirst)
	total := client.Sample{Node: "total", Kernel: result.Kernels}
	for _, sample := range samples {
		total.Runs, total.Time, total.Flops = total.Runs+sample.Runs, total.Time+sample.Time, total.Flops+sample.Flops
	}
	var t table
	t.row("NODE", "OP", "KERNEL", "RUNS", "MS", "SHARE", "GFLOP/S")
	for _, s := range append(samples, total) {
		rate := "-"
		if s.Flops > 0 && s.Time > 0 {
			rate = fmt.Sprintf("%.1f", float64(s.Flops)/float64(s.Time.Nanoseconds()))
		}
		share := 100 * float64(s.Time) / float64(max(total.Time, 1))
		t.row(s.Node, s.Op, s.Kernel, s.Runs, fmt.Sprintf("%.3f", milliseconds(s.Time)), fmt.Sprintf("%.1f%%", share), rate)
	}
	return t.print(os.Stderr)
}
