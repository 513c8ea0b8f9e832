package interp

import (
	"encoding/binary"
	"weak"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// variableInputs is what a fragment's steady variables add to a launch. A model may have hundreds, and to visit each takes several
// misses of the cache, so a site keeps this until a variable changes. It holds it weakly, or replaced values would stay alive.
type variableInputs struct {
	// stores is what the model's count was before these were read.
	stores uint64
	values []value
	key    []byte
	// args has an argument for each variable with a value.
	args []device.Argument
}

// steadyVariables returns the present inputs of a site that changes none.
func (s *site) steadyVariables() *variableInputs {
	stores := s.stores.Load()
	if last := s.lastVariables.Load(); last != nil {
		if in := last.Value(); in != nil && in.stores == stores {
			return in
		}
	}
	in := &variableInputs{stores: stores}
	in.values, in.key = s.appendVariables(make([]value, 0, len(s.variables)), nil)
	for _, v := range in.values {
		if v.weight != nil {
			in.args = append(in.args, device.Argument{Weight: &v.weight.Weight, Resident: v.weight.resident})
		}
	}
	s.lastVariables.Store(new(weak.Make(in)))
	return in
}

// appendVariables adds the variables' present values to some inputs, and their types to the key of a program.
func (s *site) appendVariables(inputs []value, key []byte) ([]value, []byte) {
	for _, v := range s.variables {
		input := value{weight: v.current.Load()}
		inputs, key = append(inputs, input), input.appendType(key)
	}
	return inputs, key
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
