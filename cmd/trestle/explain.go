package main

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/trestle-ml/trestle/pkg/client"
)

type explainCommand struct {
	*globals
	callFlags
	asJSON bool
}

func newExplainCommand(g *globals) *cobra.Command {
	e := &explainCommand{globals: g}
	command := &cobra.Command{
		Use:   "explain MODEL",
		Short: "Show where each node runs, and why",
		Long: `Show the fragments that a call is cut into, where each node runs and, for a node that is
not compiled, why and what would change that.

It takes the flags of run and makes no call. With no inputs, the signature's count as fed.`,
		Example: `  trestle explain examples/colours
  trestle explain frozen.pb --fetch logits --host 'Softmax' --json`,
		Args: oneArgument(modelArgument),
		RunE: action(e.run),
	}
	e.register(command)
	command.Flags().BoolVar(&e.asJSON, "json", false, "print JSON")
	return command
}

func (e *explainCommand) run(ctx context.Context, args []string) error {
	call, err := e.read()
	if err != nil {
		return err
	}
	s, err := e.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	name, err := s.resolve(ctx, args[0], &e.loadFlags)
	if err != nil {
		return err
	}
	ctx, cancel := e.withTimeout(ctx)
	defer cancel()
	plan, err := s.Explain(ctx, name, call)
	switch {
	case err != nil:
		return err
	case e.asJSON:
		return printJSON(plan)
	default:
		return printPlan(plan)
	}
}

func printPlan(plan *client.Plan) error {
	var t table
	sizes := map[int]int{}
	t.row("NODE", "OP", "RUNS ON", "FRAGMENT", "WHY")
	for _, p := range plan.Placements {
		sizes[p.Fragment]++
		fragment, why := strconv.Itoa(p.Fragment), p.Reason
		if p.Fragment < 0 {
			fragment = "-"
		}
		if p.Remedy != "" {
			why += "; " + p.Remedy
		}
		t.row(p.Node, p.Op, place(p.Host), fragment, why)
	}
	t.row("")
	t.row("FRAGMENT", "RUNS ON", "NODES", "CHANNEL", "HOW")
	for i, fragment := range plan.Fragments {
		t.row(i, place(fragment.Host), sizes[i], fmt.Sprintf("host_compute_channel_%d", i), manner(fragment))
	}
	return t.print(os.Stdout)
}

func place(host bool) string {
	if host {
		return "host"
	}
	return "device"
}

func manner(fragment client.Fragment) string {
	switch {
	case fragment.Local:
		return "interpreted by the executor that holds the model's state"
	case fragment.Host:
		return "interpreted by any executor with the host role"
	case fragment.Static:
		return "compiled once, at load"
	default:
		return "compiled for each new shape of its inputs"
	}
}
