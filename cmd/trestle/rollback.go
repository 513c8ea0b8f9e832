package main

import (
	"context"

	"github.com/spf13/cobra"
)

func newRollbackCommand(g *globals) *cobra.Command {
	var version int
	command := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Serve an earlier version of a model",
		Long: `Switch a model's calls to the version that was ready before the one now serving, or to
any version that "trestle models NAME" lists as ready. Calls switch once it is warm.`,
		Example: `  trestle rollback colours --server nats://127.0.0.1:4222
  trestle rollback colours --version 7`,
		Args: oneArgument("a loaded model's name"),
		RunE: action(func(ctx context.Context, args []string) error {
			return g.withServer(ctx, func(_ context.Context, s *session) error {
				ctx, cancel := context.WithTimeout(ctx, defaultLoadTimeout) // the version has to be loaded again
				defer cancel()
				serving, err := s.Rollback(ctx, args[0], version)
				if err == nil {
					notef("%s version %d is serving", args[0], serving)
				}
				return err
			})
		}),
	}
	command.Flags().IntVar(&version, "version", 0, "the `NUMBER` of the version to serve")
	return command
}
