package interp

import (
	"encoding/binary"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// variableInputs is what a fragment's variables add to a launch. A model may have hundreds, and to visit each takes several misses of
// the cache. So a launch keeps this from one call to the next, until a variable is written or the garbage collector takes it from the pool.
type variableInputs struct {
	// stores is what the model's count was when these were read.
	stores uint64
	values []value
	key    []byte
	// args has an argument for each variable with a value. It is complete only if allSteady is set.
	args      []device.Argument
	allSteady bool
}

// read brings the inputs up to date.
func (in *variableInputs) read(s *site) {
	stores := s.stores.Load()
	if in.allSteady && in.stores == stores {
		return
	}
	in.forget()
	in.stores, in.allSteady = stores, true
	for i, v := range s.variables {
		current := value{weight: v.current.Load()}
		in.values, in.key = append(in.values, current), current.appendType(in.key)
		if in.allSteady = in.allSteady && s.steady[len(s.roles)+i]; in.allSteady && !current.isDead() {
			in.args = append(in.args, device.Argument{Weight: &current.weight.Weight, Resident: current.weight.resident})
		}
	}
}

func (in *variableInputs) forget() {
	clear(in.values)
	clear(in.args)
	*in = variableInputs{values: in.values[:0], key: in.key[:0], args: in.args[:0]}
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
