package interp

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ops"
	"github.com/trestle-ml/trestle/internal/ops/op"
)

// encode returns a value in the form that can be stored or sent. It will not be overwritten in place from now on.
func (v value) encode(ctx context.Context) (graph.Constant, error) {
	if v.weight == nil {
		return ops.Pack(v.tensor), nil
	}
	if v.weight.stored != nil {
		return *v.weight.stored, nil
	}
	t, err := v.weight.share(ctx)
	if err != nil {
		return graph.Constant{}, err
	}
	return ops.Pack(t), nil
}

// statesOf returns the encoded values of those variables that have one.
func statesOf(ctx context.Context, variables []*variable) (states []graph.VariableState, err error) {
	for _, v := range variables {
		if current := v.current.Load(); current != nil {
			state := graph.VariableState{Name: v.name}
			if state.Value, err = (value{weight: current}).encode(ctx); err != nil {
				return nil, err
			}
			states = append(states, state)
		}
	}
	return states, nil
}

// valueOf undoes encode. Equal stored weights give the same value, so that a device sees that nothing has changed.
func (m *Model) valueOf(constant graph.Constant) (value, error) {
	if constant.Weight == nil {
		whole, err := ops.Unpack(&constant)
		return value{tensor: whole}, err
	}
	if err := constant.Check(); err != nil {
		return value{}, err
	}
	fresh := storedWeight(constant, m.Pipeline)
	known, _ := m.received.LoadOrStore(fresh.Key, fresh)
	return value{weight: known.(*weight)}, nil
}

// State returns the variables, tables and generators as they are between two calls that write.
func (m *Model) State(ctx context.Context) (_ *graph.State, err error) {
	m.calls.RLock()
	defer m.calls.RUnlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	state := &graph.State{Generators: m.generators()}
	byName := func(a, b *variable) int { return cmp.Compare(a.name, b.name) }
	if state.Variables, err = statesOf(ctx, slices.SortedFunc(maps.Values(m.variables), byName)); err != nil {
		return nil, err
	}
	tables := maps.Clone(m.pendingTables)
	for name, resource := range m.resources {
		if table, isTable := resource.(op.Table); isTable && table.Initialized() {
			keys, values := table.Entries()
			tables[name] = graph.TableState{Name: name, Keys: keys, Values: values}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		state.Tables = append(state.Tables, tables[name])
	}
	return state, nil
}

// generators returns the generators' positions, under the model's lock.
func (m *Model) generators() (states []graph.GeneratorState) {
	for name, position := range m.pendingGenerators {
		states = append(states, graph.GeneratorState{Name: name, Position: position})
	}
	for name, resource := range m.resources {
		if generator, isGenerator := resource.(op.Generator); isGenerator {
			states = append(states, graph.GeneratorState{Name: name, Position: generator.Position()})
		}
	}
	slices.SortFunc(states, func(a, b graph.GeneratorState) int { return cmp.Compare(a.Name, b.Name) })
	return states
}

// Draws reports whether the model has a generator, which calls advance even if they write nothing.
func (m *Model) Draws() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.generators()) > 0
}

// Writes returns a number that changes with each write to a variable or a table, unless that is undone.
func (m *Model) Writes() (count uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, resource := range m.resources {
		if table, isTable := resource.(op.Table); isTable {
			count += table.Writes()
		}
	}
	return count + m.writes.Load()
}

// Restore makes the variables, tables and generators what State gave.
func (m *Model) Restore(state *graph.State) error {
	m.calls.Lock()
	defer m.calls.Unlock()
	if err := m.setVariables(state.Variables); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, table := range state.Tables {
		// Only a table's own node knows what kind to make, so the entries wait until that runs.
		delete(m.resources, table.Name)
		m.pendingTables[table.Name] = table
	}
	for _, generator := range state.Generators {
		delete(m.resources, generator.Name)
		m.pendingGenerators[generator.Name] = generator.Position
	}
	return nil
}

// restoreResource gives a new resource what was restored for it, under the model's lock.
func (m *Model) restoreResource(name string, resource any) error {
	position, isPending := m.pendingGenerators[name]
	if generator, isGenerator := resource.(op.Generator); isGenerator && isPending {
		generator.Seek(position)
		delete(m.pendingGenerators, name)
	}
	restored, isPending := m.pendingTables[name]
	if table, isTable := resource.(op.Table); isTable && isPending {
		if err := table.Load(restored.Keys, restored.Values); err != nil {
			return err
		}
		if delete(m.pendingTables, name); m.tracking {
			table.Change() // what it was restored with is no change
		}
	}
	return nil
}

// setVariables gives the listed variables their values, and takes away those of all others.
func (m *Model) setVariables(states []graph.VariableState) (err error) {
	values := make([]value, len(states))
	for i, state := range states {
		if values[i], err = m.valueOf(state.Value); err != nil {
			return err
		}
	}
	m.rollBack(nil)
	for i, state := range states {
		m.variable(state.Name).set(values[i])
	}
	return nil
}

// checkpoint returns the variables' present values, for rollBack.
func (m *Model) checkpoint() map[*variable]*weight {
	m.mu.Lock()
	defer m.mu.Unlock()
	values := make(map[*variable]*weight, len(m.variables))
	for _, v := range m.variables {
		if values[v] = v.current.Load(); values[v] != nil {
			values[v].private.Store(false)
		}
	}
	return values
}

func (m *Model) rollBack(values map[*variable]*weight) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, v := range m.variables {
		v.swap(values[v])
	}
}
