package wire

import (
	"slices"

	"github.com/trestle-ml/trestle/internal/base/buffers"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Within one process a call's and a result's tensors can go by reference. The message is then an outline, which has their
// types and shapes in place of them.

// Bytes returns about how large the tensors are in a message.
func (t Tensors) Bytes() (size int) {
	for _, one := range t {
		if one == nil {
			continue
		}
		if size += len(one.Bytes()); one.DType() == tensor.String {
			for _, text := range tensor.Data[string](one) {
				size += 2 + len(text)
			}
		}
	}
	return size
}

// shapes describes tensors that should go by reference, and otherwise returns nil. Small ones are quicker to copy, and
// encoding or decoding any that are not sound gives the error that another process would get.
func (t Tensors) shapes() map[string]string {
	if t.Bytes() < buffers.Large {
		return nil
	}
	shapes := make(map[string]string, len(t))
	for name, one := range t {
		if one == nil || one.DType().IsObject() || tensor.CheckSize(one.DType(), one.Shape()) != nil {
			return nil
		}
		shapes[name] = one.DType().String() + one.Shape().String()
	}
	return shapes
}

// Outline returns the call without its inputs, or nil if they should go in the message.
func (c *Call) Outline() *Call {
	shapes := c.Inputs.shapes()
	if shapes == nil {
		return nil
	}
	outline := *c
	outline.Inputs, outline.ByReference = nil, shapes
	return &outline
}

// Own copies inputs that are borrowed, and so lets their owner go on. Whatever keeps them beyond the call, or may be slow
// to stop when it is cancelled, must call it first.
func (c *Call) Own() {
	if giveBack := c.GiveBack; giveBack != nil {
		*c = *c.Kept()
		giveBack()
	}
}

// Kept returns a call like c that borrows nothing.
func (c *Call) Kept() *Call {
	if c.GiveBack == nil {
		return c
	}
	kept := *c
	kept.Inputs, kept.GiveBack = make(Tensors, len(c.Inputs)), nil
	for name, input := range c.Inputs {
		kept.Inputs[name] = input.Clone()
	}
	return &kept
}

// Detach makes the result an outline, and returns outputs that share memory with nothing, not even each other.
// It changes nothing and returns nil if they should go in the message.
func (r *Result) Detach() Tensors {
	if r.ByReference = r.Outputs.shapes(); r.ByReference == nil {
		return nil
	}
	own := make(Tensors, len(r.Outputs))
	for name, output := range r.Outputs {
		if i := slices.Index(r.Made, output); i >= 0 {
			own[name], r.Made = output.View(0, output.Shape().Clone()), slices.Delete(r.Made, i, i+1)
		} else {
			own[name] = output.Clone()
		}
	}
	r.Outputs = nil
	return own
}

// Recycle gives up the memory that was made for the result, once it has been sent.
func (r *Result) Recycle() {
	for _, t := range r.Made {
		buffers.Put(t.Bytes())
	}
	r.Made = nil
}
