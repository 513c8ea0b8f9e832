package stack

import (
	"context"
	"errors"
	"sync"

	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/device/cpu"
	"github.com/trestle-ml/trestle/pkg/store"
	"github.com/trestle-ml/trestle/pkg/wire"
	"github.com/trestle-ml/trestle/services/clusterer"
	"github.com/trestle-ml/trestle/services/executor"
	"github.com/trestle-ml/trestle/services/importer"
	"github.com/trestle-ml/trestle/services/lowerer"
)

// replica is one running service. Each has a connection of its own, as it would in a process of its own.
type replica struct {
	conn  *bus.Conn
	store *store.Store
	// free releases what the service holds, once its connection has been closed.
	free func() error
}

func (s *Stack) startReplica(ctx context.Context, service Service) (err error) {
	id, logger := wire.NewToken(), s.config.Logger.With("service", service)
	r := new(replica)
	var complain sync.Once
	err = bus.Retry(ctx, 0, func() error {
		r.conn, err = bus.Connect(ctx, bus.Config{
			URL: s.config.Server, Options: s.config.NATS, Name: string(service), Logger: logger, Tracer: s.tracing.Tracer(string(service), id),
		})
		if err != nil {
			complain.Do(func() { logger.Warn("waiting for the bus", "error", err) })
		}
		return err
	})
	if err != nil {
		return err
	}
	s.replicas = append(s.replicas, r)

	layout := store.Config{Memory: s.server != nil && s.config.DataDir == ""}
	if len(s.replicas) == 1 {
		if err := store.Create(ctx, r.conn, layout); err != nil {
			return err
		}
		// The server may come back without its data.
		r.conn.OnReconnect(func() {
			if err := store.Create(r.conn.Context(), r.conn, layout); err != nil {
				logger.Warn("could not check the streams", "error", err)
			}
		})
	}
	if r.store, err = store.Open(ctx, r.conn); err != nil {
		return err
	}
	if err := r.run(ctx, service, id, s.config.Role); err != nil {
		return err
	}
	return r.conn.Ping(ctx)
}

func (r *replica) run(ctx context.Context, service Service, id string, role Role) error {
	switch service {
	case Importer:
		return importer.Start(ctx, r.conn, r.store)
	case Clusterer:
		return clusterer.Start(ctx, r.conn, r.store)
	case Lowerer:
		return lowerer.Start(ctx, r.conn, r.store, cpu.Target())
	}
	device, err := cpu.New(cpu.Config{})
	if err != nil {
		return err
	}
	running, err := executor.Start(ctx, r.conn, r.store, executor.Config{ID: id, Device: device, Calls: role != Host, HostWork: role != Device})
	r.free = func() error { return errors.Join(running.Close(), device.Close()) }
	return err
}
