package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/trestle-ml/trestle/pkg/client"
)

func newStatusCommand(g *globals) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show a deployment's replicas and backlogs",
		Long:    "Show how many replicas each service has, how much queued work awaits it, and what each replica has done.",
		Example: "  trestle status --server nats://127.0.0.1:4222",
		Args:    cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error {
			return g.withServer(ctx, func(ctx context.Context, s *session) error {
				stages, err := s.Status(ctx)
				switch {
				case err != nil:
					return err
				case asJSON:
					return printJSON(stages)
				default:
					return printStages(stages)
				}
			})
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func printStages(stages []client.Stage) error {
	var services, replicas table
	services.row("SERVICE", "REPLICAS", "BACKLOG")
	replicas.row("REPLICA", "SERVICE", "ROLE", "HOST", "RELEASE", "UP", "HANDLED", "FAILED", "TARGET")
	for _, stage := range stages {
		services.row(stage.Service, len(stage.Replicas), stage.Backlog)
		for _, r := range stage.Replicas {
			replicas.row(r.ID, stage.Service, cmp.Or(r.Role, "-"), r.Host, r.Release, time.Since(r.Started).Round(time.Second), r.Handled, r.Failed, cmp.Or(r.Target, "-"))
		}
	}
	if err := services.print(os.Stdout); err != nil {
		return err
	}
	fmt.Println()
	return replicas.print(os.Stdout)
}
