// Package nn defines matrix products and the layers of neural networks, with their gradients.
//
// This package is internal to Trestle and may change in any release.
package nn

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/hlo"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Defs returns the family's ops.
func Defs() []op.Def {
	return slices.Concat(products, activationDefs(), softmaxes, convolutions, pools, patches, normalisations, fused)
}

// widen returns a 16-bit float as a float32, so that a formula rounds only once.
func widen(v *hlo.Value) *hlo.Value {
	if v.DType == tensor.Float16 || v.DType == tensor.BFloat16 {
		return v.Convert(tensor.Float32)
	}
	return v
}

// widened makes a lowering compute in float32 where its operands are narrower floats.
func widened(lower op.LowerFunc) op.LowerFunc {
	return func(c *op.Lowering) ([]*hlo.Value, error) {
		for i, input := range c.In {
			c.In[i] = widen(input)
		}
		outputs, err := lower(c)
		for i, output := range outputs {
			outputs[i] = output.Convert(c.OutTypes[i])
		}
		return outputs, err
	}
}

// wantShape returns an error unless the given inputs have a shape.
func wantShape(c *op.Lowering, shape tensor.Shape, inputs ...int) error {
	for _, i := range inputs {
		if !c.In[i].Shape.Equal(shape) {
			return status.Invalidf("input %q must have shape %v, got %v", c.Input(i).Name, shape, c.In[i].Shape)
		}
	}
	return nil
}

// wantLeastRank returns an error unless the first input has at least rank dimensions.
func wantLeastRank(c *op.Lowering, rank int) error {
	if c.In[0].Rank() < rank {
		return status.Invalidf("input %q must have at least %d dimensions, got shape %v", c.Input(0).Name, rank, c.In[0].Shape)
	}
	return nil
}

// shapeInput returns the shape of the given rank that a constant input holds.
func shapeInput(c *op.Lowering, i, rank int) (tensor.Shape, error) {
	if err := wantShape(c, tensor.Shape{rank}, i); err != nil {
		return nil, err
	}
	shape := c.ConstInts(i)
	return shape, tensor.CheckSize(c.OutTypes[0], shape)
}
