package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/trestle-ml/trestle/pkg/client"
)

func newSnapshotCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "snapshot NAME",
		Short: "Store a model's variables and tables now",
		Long: `Store a model's variables and tables now. If the executor that holds them is lost,
another goes on from the last snapshot.`,
		Example: "  trestle snapshot trainer --server nats://127.0.0.1:4222",
		Args:    oneArgument("a loaded model's name"),
		RunE: action(func(ctx context.Context, args []string) error {
			// A large state takes longer than the quick work that withServer allows for.
			return g.withServer(ctx, func(_ context.Context, s *session) error {
				ctx, cancel := context.WithTimeout(ctx, defaultLoadTimeout)
				defer cancel()
				snapshot, err := s.Snapshot(ctx, args[0])
				if err != nil {
					return err
				}
				warnOfResumption(snapshot.Resumed)
				notef("%s version %d is stored as it was after %d writing calls", args[0], snapshot.Version, snapshot.Writes)
				return nil
			})
		}),
	}
}

func warnOfResumption(resumed *client.Resumption) {
	if resumed != nil {
		notef("warning: the executor that held the model's state was lost, and at %s another resumed from the last snapshot, taken after %d writing calls",
			resumed.At.Format(time.RFC3339), resumed.Writes)
	}
}
