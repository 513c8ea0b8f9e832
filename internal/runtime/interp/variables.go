package interp

import (
	"encoding/binary"
	"slices"
	"weak"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// variableInputs is what a fragment's variables add to a launch. A model may have hundreds, and to visit each takes several
// misses of the cache, so a site keeps this until a variable changes. It holds it weakly, or replaced values would stay alive.
type variableInputs struct {
	// stores is what the model's count was before these were read.
	stores uint64
	values []value
	key    []byte
	// args has an argument for each variable with a value, if they are all steady.
	args []device.Argument
}

// readVariables returns the present inputs.
func (s *site) readVariables() *variableInputs {
	stores := s.stores.Load()
	if last := s.lastVariables.Load(); last != nil {
		if in := last.Value(); in != nil && in.stores == stores {
			return in
		}
	}
	in := &variableInputs{stores: stores, values: make([]value, len(s.variables))}
	areSteady := !slices.Contains(s.steady[len(s.roles):], false)
	for i, v := range s.variables {
		w := v.current.Load()
		in.values[i].weight = w
		if in.key = in.values[i].appendType(in.key); areSteady && w != nil {
			in.args = append(in.args, device.Argument{Weight: &w.Weight, Resident: w.resident})
		}
	}
	if areSteady {
		s.lastVariables.Store(new(weak.Make(in)))
	}
	return in
}

// appendType adds a value's part of the key of a program.
func (v value) appendType(key []byte) []byte {
	if v.isDead() {
		return append(key, byte(tensor.Invalid))
	}
	t := v.typeOf()
	key = append(key, byte(t.DType), byte(t.Rank()))
	for _, dim := range t.Shape {
		key = binary.AppendUvarint(key, uint64(dim))
	}
	return key
}
