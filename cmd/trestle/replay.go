package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/services/gateway"
)

type replayCommand struct {
	*globals
	loadFlags
	replay gateway.Replay
}

func newReplayCommand(g *globals) *cobra.Command {
	r := &replayCommand{globals: g}
	command := &cobra.Command{
		Use:   "replay LOG [MODEL]",
		Short: "Compare answers with TensorFlow Serving's log",
		Long: `Run the requests in LOG, a TFRecord file of TensorFlow Serving's PredictionLog messages, and
print every difference from the logged responses. The exit status is 1 if there is any.

MODEL answers them all. Without it, each goes to the model that it names in the deployment.`,
		Example: "  trestle replay requests.tfrecord /models/mine/3\n  trestle replay requests.tfrecord --server nats://bus:4222 --rtol 1e-3",
		Args:    cobra.RangeArgs(1, 2),
		RunE:    action(r.run),
	}
	r.register(command.Flags(), defaultLoadTimeout)
	command.Flags().Float64Var(&r.replay.Relative, "rtol", 1e-4, "let a float differ by this `FRACTION` of the logged one")
	command.Flags().Float64Var(&r.replay.Absolute, "atol", 1e-5, "and by this `AMOUNT` besides")
	return command
}

func (r *replayCommand) run(ctx context.Context, args []string) error {
	if len(args) == 1 && r.server == "" {
		return usagef("give the MODEL that is to answer, or the --server that has the log's models")
	}
	log, err := os.Open(args[0])
	if err != nil {
		return status.Invalidf("cannot read the log: %w", err)
	}
	defer log.Close()
	s, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	if len(args) == 2 {
		name, err := s.resolve(ctx, args[1], &r.loadFlags)
		if err == nil {
			r.replay.Model, err = s.Model(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	g := gateway.New(s.Client, gateway.Config{Timeout: cmp.Or(r.timeout, math.MaxInt64)})
	defer g.Close()
	r.replay.Report = func(record int, difference string) { fmt.Printf("record %d: %s\n", record, printable(difference)) }
	tally, err := g.Replay(ctx, log, r.replay)
	if err != nil {
		return err
	}
	fmt.Printf("%d the same, %d different, %d with no logged response\n", tally.Same, tally.Different, tally.Unchecked)
	switch {
	case tally.Different > 0:
		return status.Errorf(status.FailedPrecondition, "the answers differ from the log in %s", counted(tally.Different, "record"))
	case tally.Same == 0:
		return status.Invalidf("the log has no response to compare with")
	}
	return nil
}
