// Package executor is the service that answers calls. Any executor loads any model when it is first
// asked for it; a model whose state has been written is called on the one executor that holds that state.
package executor

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/base/cache"
	"github.com/trestle-ml/trestle/internal/compiler/precision"
	"github.com/trestle-ml/trestle/internal/runtime/batch"
	"github.com/trestle-ml/trestle/internal/runtime/interp"
	"github.com/trestle-ml/trestle/internal/runtime/ledger"
	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/catalogue"
	"github.com/trestle-ml/trestle/internal/transport/journal"
	"github.com/trestle-ml/trestle/internal/transport/store"
	"github.com/trestle-ml/trestle/internal/transport/telemetry"
	"github.com/trestle-ml/trestle/internal/transport/wire"
)

// callLimit is how many calls may be running or waiting to. One model may have half of them.
const callLimit = 2048

// Config says what an executor does.
type Config struct {
	// ID is a subject token that no other executor has or has had.
	ID     string
	Device device.Device
	// StoreExecutables keeps what the device compiles in the store, signed with Secret, which may be empty if only services can write there.
	StoreExecutables bool
	Secret           []byte
	// Calls makes it take loads and calls. HostWork makes it run host fragments, its own and those of other executors.
	Calls, HostWork bool
	// Journal makes a call that writes a model's state wait until the store has what it wrote.
	Journal bool
	// SnapshotInterval is the longest that a write to a model's state waits for a snapshot. Zero means 30 seconds.
	SnapshotInterval time.Duration
	// CallBytes bounds the tensors that a call holds on the host, and CallTime how long it runs. Zero means no limit.
	CallBytes int
	CallTime  time.Duration
	// ModelMemory is how many bytes of models to keep loaded, or 0 for any number.
	ModelMemory int64
	// DeviceMemory is the most that the weights of one call can take, or 0 for any amount.
	DeviceMemory int64
	// Batching, if set, joins concurrent calls. It must be complete.
	Batching *batch.Config
}

// Executor is a running executor.
type Executor struct {
	Config
	conn               *bus.Conn
	store              *store.Store
	view               *catalogue.View
	roster             *bus.Roster
	journals           *journal.Store
	pipeline           *pipeline
	gains              precision.Gains
	runtime            *interp.Runtime
	latency, batchWait *telemetry.Timer
	// stopEvicting ends the ledger's use of the idle instances.
	stopEvicting func()
	// background counts the instances that are loading, and the threads that run batches.
	background sync.WaitGroup
	peers      peers
	garbage    reclaimer
	// instances holds the loaded versions, within ModelMemory. Those in use and those with written state stay beyond it.
	instances cache.Cache[instanceKey, *instance]
}

// Start runs the service until the connection is drained or closed. Call Close after that, even if Start fails.
func Start(ctx context.Context, conn *bus.Conn, s *store.Store, config Config) (e *Executor, err error) {
	e = &Executor{
		Config: config, conn: conn, store: s,
		pipeline: newPipeline(conn, s, config.Device.Target().Name), gains: config.Device.Target().Gains,
	}
	e.instances.Limit, e.instances.Cost, e.instances.Evicted = cmp.Or(config.ModelMemory, math.MaxInt64), footprint, e.free
	e.stopEvicting = ledger.Process.OnShortage(ledger.IdleModel, func() bool { return e.instances.EvictOldest(worthEvicting) })
	e.runtime = e.newRuntime(e.pipeline)
	e.latency = conn.Metrics.Timer("trestle.call.duration", "Time that an executor takes to run a call.", telemetry.Labels{"model", "signature"})
	e.batchWait = conn.Metrics.Timer("trestle.batch.wait", "Time that a call waits for its batch to start.", telemetry.Labels{"model", "batch_size"})
	if config.HostWork {
		err = conn.Serve(bus.Endpoint{
			Name: "host compute", Subject: wire.Channels(wire.Host), RollCall: wire.RollCall(wire.Host), Limit: callLimit, Handle: e.answerHost,
		})
	}
	if err != nil || !config.Calls {
		return e, err
	}
	if e.journals, err = journal.Open(ctx, conn); err != nil {
		return e, err
	}
	if e.view, err = s.Catalogue.View(e.sweep); err != nil {
		return e, err
	}
	if err := e.serveSwitches(); err != nil {
		return e, err
	}
	return e, errors.Join(
		e.serveCalls(ownerPrefix(e.ID)),
		e.serveReplicas(),
		s.Catalogue.Work(ctx, catalogue.Stage{Name: "plan", Limit: runtime.GOMAXPROCS(0), Run: e.load}),
		e.takeCalls(ctx))
}

func (e *Executor) newRuntime(p *pipeline) *interp.Runtime {
	config := interp.Config{Device: e.Device, Pipeline: p, Workers: p, MaxCallBytes: e.CallBytes, Logger: e.conn.Logger}
	if e.StoreExecutables {
		config.Executables = func(fragment string) device.Cache { return e.store.Cache.Executables(fragment, e.Secret) }
	}
	if !e.HostWork {
		config.Hosts = p
	}
	return interp.NewRuntime(config)
}

// Close frees every model. The connection must have been closed, so that no call is running.
func (e *Executor) Close() error {
	e.stopEvicting()
	e.instances.Close()
	e.background.Wait()
	return e.runtime.Close()
}

// answerHost runs a host fragment for an executor that has only the device role.
func (e *Executor) answerHost(ctx context.Context, message *bus.Message) (wire.Answer, error) {
	var request wire.HostRequest
	if err := wire.Decode(message.Body, &request); err != nil {
		return nil, err
	}
	retvals, err := e.runtime.RunHost(ctx, request.Fragment, request.Args)
	return &wire.HostResult{Retvals: retvals}, err
}
