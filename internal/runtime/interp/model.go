package interp

import (
	"context"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trestle-ml/trestle/internal/base/cache"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ops/op"
	"github.com/trestle-ml/trestle/internal/runtime/ledger"
	"github.com/trestle-ml/trestle/internal/runtime/pool"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Model holds the variables, tables and programs of one version of a model. It is safe for concurrent use.
type Model struct {
	*Config
	assets      []graph.Asset
	programs    *programs
	remotePlans cache.Cache[string, remoteRunner]
	// received holds the stored weights that came by reference, by their keys.
	received sync.Map
	// calls lets a call that writes run alone, so that every call sees the state as a whole.
	calls stateLock
	group pool.Group

	mu        sync.Mutex
	variables map[string]*variable
	resources map[string]any
	// pendingTables holds the restored entries of tables that no call has used yet.
	pendingTables map[string]graph.TableState
	// pendingGenerators is the same for generators.
	pendingGenerators map[string][3]uint64
	// tracking is set by the first Change.
	tracking bool
	// writes counts the steps that have written a variable or a table.
	writes atomic.Uint64
	// stores counts the changes to variables. It never goes back, as writes does when they are undone.
	stores atomic.Uint64
	// callsOut is set once a plan has been loaded that needs a worker or a host executor.
	callsOut atomic.Bool
}

// NewModel returns a model with no state yet.
func (r *Runtime) NewModel(assets []graph.Asset) *Model {
	return newModel(&r.config, assets, newPrograms())
}

func newModel(config *Config, assets []graph.Asset, programs *programs) *Model {
	m := &Model{
		Config: config, assets: assets, programs: programs, remotePlans: cache.Cache[string, remoteRunner]{Limit: maxRemotePlans},
		variables: map[string]*variable{}, resources: map[string]any{}, pendingTables: map[string]graph.TableState{},
		pendingGenerators: map[string][3]uint64{},
	}
	m.calls.renew()
	return m
}

// Close frees the model's programs, and the variables that are on the device. Programs that are running are freed when they end.
func (m *Model) Close() error {
	m.programs.close()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, v := range m.variables {
		v.current.Load().free()
	}
	return nil
}

// Missing returns the variables and tables that a plan needs and that nothing has initialised.
func (m *Model) Missing(plan *graph.Plan) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(plan.Needs), func(name string) bool {
		table, isTable := m.resources[name].(op.Initializable)
		return isTable && table.Initialized() || m.variables[name] != nil && m.variables[name].current.Load() != nil
	})
}

// variable is replaced as a whole by each write, so a reader never sees half of one. A program may reuse
// the memory of the old value, but only while that is private.
type variable struct {
	name    string
	current atomic.Pointer[weight]
	model   *Model
	tracked trackedVariable
}

func (v *variable) Name() string { return v.name }

// Load returns a tensor that will never change.
func (v *variable) Load(ctx context.Context) (*tensor.Tensor, error) {
	if current := v.current.Load(); current != nil {
		return current.share(ctx)
	}
	return nil, nil
}

func (v *variable) Store(t *tensor.Tensor) { v.set(value{tensor: t}) }

func (v *variable) set(to value) {
	w := to.asWeight()
	if w != nil {
		w.outlivesCall.Store(true)
	}
	if grown := w.heldBytes() - v.swap(w).heldBytes(); grown > 0 {
		ledger.Process.AddHeap(grown) // what made it has reserved it only for a while
	}
	v.model.writes.Add(1)
}

func (v *variable) swap(w *weight) (old *weight) {
	defer v.model.stores.Add(1)
	return v.current.Swap(w)
}

func (m *Model) variable(name string) *variable {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.variables[name] == nil {
		m.variables[name] = &variable{name: name, model: m}
	}
	return m.variables[name]
}

// call is one run of a plan, and the Env of its host ops.
type call struct {
	*Model
	RunOptions
	// runner is nil for work on behalf of another executor.
	runner *Runner
	// launched, if set, has the last value of each result of the launches of the runner's own plan.
	launched []*tensor.Tensor
	// dry is set for a run that only prepares weights.
	dry bool
	// ahead is set if such a run is for shapes that calls are likely to have.
	ahead *likelyCall
	mailboxes
	collectives
	// concurrent is set once steps of the call have run side by side.
	concurrent atomic.Bool
	// made adds up the bytes of every step's outputs.
	made   atomic.Int64
	poller pool.Poller
}

// noteBlocking precedes work that a cancellation may not interrupt.
func (c *call) noteBlocking() {
	if c.runner != nil {
		c.runner.blocks.Store(true)
	}
}

func (c *call) Variable(name string) op.Variable { return c.variable(name) }

func (c *call) Resource(name string, create func() (any, error)) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resources[name] == nil {
		resource, err := create()
		if err == nil {
			err = c.restoreResource(name, resource)
		}
		if err != nil {
			return nil, err
		}
		c.resources[name] = resource
	}
	return c.resources[name], nil
}

// Asset also finds a file by its base name, since a graph may hold the path that the file had when it was saved.
func (c *call) Asset(ctx context.Context, name string) ([]byte, error) {
	found := slices.IndexFunc(c.assets, func(a graph.Asset) bool { return a.Path == name })
	if found < 0 {
		found = slices.IndexFunc(c.assets, func(a graph.Asset) bool { return path.Base(a.Path) == path.Base(name) })
	}
	if found < 0 {
		return nil, status.Errorf(status.NotFound, "the model has no asset %q", name).
			WithHint("a model can read only the files in its own assets folder")
	}
	source := c.assets[found].Data
	if err := tensor.CheckSize(tensor.Uint8, tensor.Shape{int(source.Size)}); err != nil {
		return nil, err
	}
	if err := ledger.Reserve(ctx, ledger.Work, int(source.Size)); err != nil {
		return nil, err
	}
	content := make([]byte, source.Size)
	return content, c.Pipeline.ReadRange(ctx, source, content)
}

func (c *call) Log(line string) { c.Logger.Info("the model printed", "text", line) }
