package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/trestle-ml/trestle/pkg/client"
)

// warmUpShare is the part of the duration for which calls are made, beforehand, and not counted.
const warmUpShare = 10

// profiledCalls is the most calls that a profile is taken from.
const profiledCalls = 51

type benchCommand struct {
	*globals
	callFlags
	device      deviceFlags
	duration    time.Duration
	concurrency int
	asJSON      bool
	profile     bool
}

type benchReport struct {
	P50         float64 `json:"p50_ms"`
	P99         float64 `json:"p99_ms"`
	CallsPerSec float64 `json:"calls_per_s"`
	Kernels     string  `json:"kernels"`
	First       float64 `json:"first_ms"`
	Calls       int     `json:"calls"`
	Concurrency int     `json:"concurrency"`
}

func newBenchCommand(g *globals) *cobra.Command {
	b := &benchCommand{globals: g}
	command := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Time calls to a model",
		Long: `Time real calls to a model, through the bus.

The first result is timed from the start of loading, so it includes compiling.
Calls then go uncounted for a tenth of the duration, before the timed ones.`,
		Example: `  trestle bench examples/colours --feed 'rgb=[[255, 140, 0]]'
  trestle bench resnet50/ --inputs inputs.npz --duration 10s --concurrency 4 --json`,
		Args: oneArgument(modelArgument),
		RunE: action(b.run),
	}
	b.register(command)
	b.device.register(command.Flags())
	command.Flags().DurationVar(&b.duration, "duration", 5*time.Second, "how long to make timed calls for")
	command.Flags().IntVar(&b.concurrency, "concurrency", 1, "how many calls to keep in flight")
	command.Flags().BoolVar(&b.asJSON, "json", false, "print one line of JSON")
	command.Flags().BoolVar(&b.profile, "profile", false, "afterwards, print the median time and GFLOP/s of each node to standard error")
	return command
}

func (b *benchCommand) run(ctx context.Context, args []string) error {
	if b.duration <= 0 || b.concurrency <= 0 {
		return usagef("--duration and --concurrency must be above zero")
	}
	call, err := b.read()
	if err != nil {
		return err
	}
	s, err := b.openOn(ctx, &b.device)
	if err != nil {
		return err
	}
	defer s.close()

	start := time.Now()
	name, err := s.resolve(ctx, args[0], &b.loadFlags)
	if err != nil {
		return err
	}
	once := func(ctx context.Context) (*client.Result, error) {
		ctx, cancel := b.withTimeout(ctx)
		defer cancel()
		return s.Call(ctx, name, call)
	}
	first, err := once(ctx)
	if err != nil {
		return err
	}
	report := benchReport{Kernels: first.Kernels, First: milliseconds(time.Since(start)), Concurrency: b.concurrency}
	if _, err := b.repeat(ctx, b.duration/warmUpShare, once); err != nil {
		return err
	}
	start = time.Now()
	times, err := b.repeat(ctx, b.duration, once)
	if err != nil {
		return err
	}
	report.summarise(times, time.Since(start))
	if err := report.print(b.asJSON); err != nil || !b.profile {
		return err
	}
	// Profiling costs time, so it has calls of its own.
	call.Profile = true
	results := make([]*client.Result, min(len(times), profiledCalls))
	for i := range results {
		if results[i], err = once(ctx); err != nil {
			return err
		}
		results[i].Outputs = nil
	}
	return printProfile(medianProfile(results))
}

// repeat returns the time of each call. Every caller makes at least one.
func (b *benchCommand) repeat(ctx context.Context, duration time.Duration, once func(context.Context) (*client.Result, error)) ([]time.Duration, error) {
	callers, ctx := errgroup.WithContext(ctx)
	end, times := time.Now().Add(duration), make([][]time.Duration, b.concurrency)
	for caller := range times {
		callers.Go(func() error {
			for start := time.Now(); len(times[caller]) == 0 || start.Before(end); start = time.Now() {
				if _, err := once(ctx); err != nil {
					return err
				}
				times[caller] = append(times[caller], time.Since(start))
			}
			return nil
		})
	}
	err := callers.Wait()
	return slices.Concat(times...), err
}

func (r *benchReport) summarise(times []time.Duration, elapsed time.Duration) {
	slices.Sort(times)
	quantile := func(q float64) float64 { return milliseconds(times[int(math.Ceil(q*float64(len(times))))-1]) }
	r.Calls, r.CallsPerSec = len(times), float64(len(times))/elapsed.Seconds()
	r.P50, r.P99 = quantile(0.5), quantile(0.99)
}

func (r *benchReport) print(asJSON bool) error {
	if asJSON {
		return printJSON(r)
	}
	var t table
	t.row("first result", fmt.Sprintf("%.1f ms", r.First))
	t.row("median", fmt.Sprintf("%.3f ms", r.P50))
	t.row("99th percentile", fmt.Sprintf("%.3f ms", r.P99))
	t.row("throughput", fmt.Sprintf("%.1f calls/s (%s, %d at a time)", r.CallsPerSec, counted(r.Calls, "call"), r.Concurrency))
	t.row("kernels", r.Kernels)
	return t.print(os.Stdout)
}
