// Package bounded makes one program serve many shapes. It pads each dimension that varies up to a bound, takes the true
// sizes at run time, and masks the padding wherever it could reach a result.
//
// Lowerings compute with plain integers, so nothing tells how a module depends on its input shapes. It is learnt by
// comparing the modules of several shapes: each is a Sample, and a Pattern says which of their numbers vary. A call may run
// on a padded program only if its own module matches the pattern, so no rule about an op is assumed, and none can be wrong.
package bounded

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/compiler/cost"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Digest is a hash of a sample, or of its structure.
type Digest = [sha256.Size]byte

// Sample is a module for one set of shapes, divided into its structure and the numbers that other shapes may change.
type Sample struct {
	// Structure is equal for two modules that differ only in numbers and literals. Sizes of 0 and 1 are structure, as they change how ops broadcast.
	Structure Digest
	// Work is about how many nanoseconds the module takes to run, and the others count what it has.
	Work                       float64
	Instructions, Convolutions int

	module  *hlo.Module
	prelude *Prelude
	// numbers has, for each instruction, the dimensions of its results and then its offsets.
	numbers  []int
	literals []*tensor.Tensor
	places   []place
	checks   []*hlo.Value
	written  []byte
}

// Prelude is the start that many samples share, and that is read only once. Most of a model's nodes work on weights and constants alone.
type Prelude struct{ Sample }

// place says where a value's numbers start, and which literal it has. Like its Ordinal, each counts from the start of the prelude.
type place struct{ numbers, literal int32 }

// maxFolded is the size of the largest value that is arithmetic on shapes.
const maxFolded = 8

// NewPrelude reads the part of a module that is the same for all shapes: its steady parameters, and instructions that use no others.
// They then belong to the prelude.
func NewPrelude(m *hlo.Module) *Prelude {
	p := &Prelude{Sample{module: m, prelude: new(Prelude)}}
	foldShapes(m.Main)
	for i, param := range m.Main.Params {
		if m.Steady[i] { // a weight is prepared once, so it cannot be padded
			p.read(param)
		}
	}
	p.readBody(m.Main)
	p.Structure = p.digest()
	return p
}

// Read makes s the sample of a module, which then belongs to it. The module has the prelude's steady parameters, and may use its values.
func (s *Sample) Read(m *hlo.Module, prelude *Prelude) {
	foldShapes(m.Main)
	m.Main.Prune()
	*s = Sample{
		module: m, prelude: prelude, places: s.places[:0], numbers: s.numbers[:0], literals: s.literals[:0],
		checks: append(s.checks[:0], prelude.checks...), written: append(s.written[:0], prelude.Structure[:]...),
	}
	s.write(len(m.Main.Params), len(m.Updates))
	for _, update := range m.Updates { // one is made in place, so it cannot be padded
		s.write(update.Param, update.Result)
		s.writeLists(m.Main.Params[update.Param].Shape)
	}
	for i, param := range m.Main.Params {
		if !m.Steady[i] {
			s.write(i)
			s.read(param)
		}
	}
	s.write(-1)
	s.readBody(m.Main)
}

// readBody ends the reading of a main block.
func (s *Sample) readBody(main *hlo.Block) {
	s.readValues(main)
	s.Structure, s.Work, s.Instructions = sha256.Sum256(s.written), s.prelude.Work+cost.Time(main.Values...), len(s.prelude.places)+len(s.places)
}

// foldShapes makes one constant of what follows from shapes alone, so that a padded program need not compute it.
func foldShapes(b *hlo.Block) {
	b.Walk(func(v *hlo.Value) {
		if len(v.Operands) > 0 && !v.Op.IsTuple() && v.Size() <= maxFolded && v.DType.Size() > 0 &&
			(v.Op != hlo.BroadcastInDim || v.Size() == 1) && basics.Every(v.Operands, isConstant) {
			literal, _ := v.Fold()
			v.Op, v.Operands, v.Attrs = hlo.Constant, nil, hlo.Attrs{Literal: literal}
		}
	})
}

func (s *Sample) placeOf(v *hlo.Value) place {
	if own := int(v.Ordinal) - len(s.prelude.places); own >= 0 {
		return s.places[own]
	}
	return s.prelude.places[v.Ordinal]
}

func isConstant(v *hlo.Value) bool { return v.Op == hlo.Constant }

// isNumber reports whether v is a constant that may well be a size.
func isNumber(v *hlo.Value) bool {
	return v.Op == hlo.Constant && v.Size() == 1 && (v.DType == tensor.Int32 || v.DType == tensor.Int64)
}

func (s *Sample) write(numbers ...int) {
	for _, n := range numbers {
		s.written = binary.AppendVarint(s.written, int64(n))
	}
}

func (s *Sample) writeLists(lists ...[]int) {
	for _, list := range lists {
		s.write(len(list))
		s.write(list...)
	}
}

func (s *Sample) writeText(text string) {
	s.write(len(text))
	s.written = append(s.written, text...)
}

func (s *Sample) writeUses(values []*hlo.Value) {
	s.write(len(values))
	for _, v := range values {
		s.write(int(v.Ordinal))
	}
}

func (s *Sample) readRegion(b *hlo.Block) {
	s.write(len(b.Params))
	for _, v := range b.Params {
		s.read(v)
	}
	s.readValues(b)
}

func (s *Sample) readValues(b *hlo.Block) {
	s.write(len(b.Values))
	for _, v := range b.Values {
		s.read(v)
	}
	s.writeUses(b.Results)
}

func (s *Sample) read(v *hlo.Value) {
	before := s.prelude
	v.Ordinal = int32(len(before.places) + len(s.places))
	s.places = append(s.places, place{int32(len(before.numbers) + len(s.numbers)), int32(len(before.literals) + len(s.literals))})
	s.write(int(v.Op), len(v.Types), len(v.Regions))
	s.writeUses(v.Operands)
	s.readType(v.Type)
	for _, t := range v.Types {
		s.readType(t)
	}
	if !v.Op.IsElementwise() && v.Op != hlo.Reshape && v.Op != hlo.Parameter || v.Op == hlo.Compare {
		s.readAttrs(v)
	}
	for _, region := range v.Regions {
		s.readRegion(region)
	}
}

func (s *Sample) readType(t hlo.Type) {
	s.write(int(t.DType), t.Rank())
	for _, size := range t.Shape {
		s.written = append(s.written, byte(min(size, 2)))
	}
	s.numbers = append(s.numbers, t.Shape...)
}

func (s *Sample) readAttrs(v *hlo.Value) {
	switch {
	case isNumber(v) && v.DType == tensor.Int32:
		s.numbers = append(s.numbers, int(int32(binary.NativeEndian.Uint32(v.Literal.Bytes()))))
	case isNumber(v):
		s.numbers = append(s.numbers, int(binary.NativeEndian.Uint64(v.Literal.Bytes())))
	case v.Op == hlo.BroadcastInDim:
		s.writeLists(v.Dims)
	case v.Op == hlo.Constant && v.DType == tensor.String:
		s.writeLists(v.Shape)
		for _, text := range tensor.Data[string](v.Literal) {
			s.writeText(text)
		}
	case v.Op == hlo.Constant:
		if v.Size() > 0 {
			s.literals = append(s.literals, v.Literal)
		}
	case v.Op == hlo.Check: // its text may quote sizes, and is taken from the call's own module if it fails
		s.checks = append(s.checks, v)
	case v.Op == hlo.Sort: // Index is the size of its results
		s.write(int(v.Direction))
	default:
		s.write(v.Index, v.Axis, int(v.Direction), int(v.Combiner), v.FeatureGroups, v.BatchGroups)
		s.writeLists(v.Dims, v.Strides, v.Interior)
		s.writeText(v.Text)
		s.numbers = append(append(append(s.numbers, v.Starts...), v.Low...), v.High...)
	}
	if w := v.Window; w != nil {
		if s.writeLists(w.Strides, w.BaseDilations, w.Dilations); v.Op == hlo.Convolution { // whose kernel has the sizes
			s.Convolutions++
		} else {
			s.writeLists(w.Sizes)
		}
		s.numbers = append(append(s.numbers, w.Low...), w.High...)
	}
	if d := v.Dot; d != nil {
		s.writeLists(d.LeftBatch, d.RightBatch, d.LeftContract, d.RightContract)
	}
}

// digest hashes all of a sample.
func (s *Sample) digest() Digest {
	all := &Sample{written: slices.Clone(s.Structure[:])}
	all.writeLists(s.numbers)
	for _, literal := range s.literals {
		all.written = append(all.written, literal.Bytes()...)
	}
	return sha256.Sum256(all.written)
}
