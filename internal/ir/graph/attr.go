package graph

import (
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Attr is a named attribute. One of its slices holds the value: one element, or any number if List is set.
type Attr struct {
	Name      string
	List      bool
	Strings   []string
	Ints      []int64
	Floats    []float32
	Bools     []bool
	Types     []tensor.DType
	Shapes    []PartialShape
	Constants []Constant
	Funcs     []FuncRef
	// Placeholder, in a function's body, names the caller's attribute that supplies the value.
	Placeholder string
}

// FuncRef names a function and the attributes to instantiate it with.
type FuncRef struct {
	Name  string
	Attrs Attrs
}

// Attrs is a set of attributes, sorted by name. A getter returns the zero value for an attribute that is
// missing or of another kind; binding a node to its op's definition has ruled out both.
type Attrs []Attr

// NewAttrs sorts attributes into a set.
func NewAttrs(attrs ...Attr) Attrs {
	slices.SortFunc(attrs, func(a, b Attr) int { return strings.Compare(a.Name, b.Name) })
	return attrs
}

func (a Attrs) search(name string) (int, bool) {
	low, high := 0, len(a)
	for low < high { // by hand, as slices.BinarySearchFunc would copy each Attr that it visits
		if middle := (low + high) / 2; a[middle].Name < name {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(a) && a[low].Name == name
}

var missingAttr Attr

// Get returns the named attribute, or an empty one. The result must not be changed.
func (a Attrs) Get(name string) *Attr {
	if i, found := a.search(name); found {
		return &a[i]
	}
	return &missingAttr
}

// Has reports whether the attribute is present.
func (a Attrs) Has(name string) bool {
	_, found := a.search(name)
	return found
}

// With returns a copy of the set in which attr is added or replaced.
func (a Attrs) With(attr Attr) Attrs {
	i, found := a.search(attr.Name)
	if found {
		return slices.Concat(a[:i], Attrs{attr}, a[i+1:])
	}
	return slices.Concat(a[:i], Attrs{attr}, a[i:])
}

func first[T any](values []T) (value T) {
	if len(values) > 0 {
		value = values[0]
	}
	return value
}

// Text returns a string attribute.
func (a Attrs) Text(name string) string { return first(a.Get(name).Strings) }

// Texts returns a list of strings.
func (a Attrs) Texts(name string) []string { return a.Get(name).Strings }

// Int returns an integer attribute.
func (a Attrs) Int(name string) int { return int(first(a.Get(name).Ints)) }

// Ints returns a fresh copy of a list of integers.
func (a Attrs) Ints(name string) []int {
	return basics.Map(a.Get(name).Ints, func(n int64) int { return int(n) })
}

// Float returns a float attribute.
func (a Attrs) Float(name string) float64 { return float64(first(a.Get(name).Floats)) }

// Floats returns a list of floats.
func (a Attrs) Floats(name string) []float32 { return a.Get(name).Floats }

// Bool returns a boolean attribute.
func (a Attrs) Bool(name string) bool { return first(a.Get(name).Bools) }

// Type returns an element type.
func (a Attrs) Type(name string) tensor.DType { return first(a.Get(name).Types) }

// Types returns a list of element types.
func (a Attrs) Types(name string) []tensor.DType { return a.Get(name).Types }

// Shape returns a shape attribute.
func (a Attrs) Shape(name string) PartialShape { return first(a.Get(name).Shapes) }

// Shapes returns a list of shapes.
func (a Attrs) Shapes(name string) []PartialShape { return a.Get(name).Shapes }

// Constant returns a tensor attribute.
func (a Attrs) Constant(name string) Constant { return first(a.Get(name).Constants) }

// Func returns a function attribute.
func (a Attrs) Func(name string) FuncRef { return first(a.Get(name).Funcs) }
