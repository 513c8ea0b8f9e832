package tensor

import (
	"github.com/vmihailenco/msgpack/v5"

	"github.com/trestle-ml/trestle/pkg/status"
)

// packed is a tensor in messages and artefacts. Numbers travel as raw bytes, which
// is some forty times faster than a msgpack array.
type packed struct {
	DType   string   `msgpack:"dtype"`
	Shape   Shape    `msgpack:"shape"`
	Data    []byte   `msgpack:"data,omitempty"`
	Strings [][]byte `msgpack:"strings,omitempty"`
}

// EncodeMsgpack writes t as a map of "dtype", "shape", and either "data" or "strings".
func (t *Tensor) EncodeMsgpack(encoder *msgpack.Encoder) error {
	if t.dtype.IsObject() {
		return status.Invalidf("a %v tensor cannot leave its executor", t.dtype)
	}
	return encoder.Encode(&packed{
		DType:   t.dtype.String(),
		Shape:   t.shape.Clone(), // never nil, so that a scalar's shape is an empty array
		Data:    t.bytes,
		Strings: mapped(t.strings, func(s string) []byte { return append([]byte{}, s...) }),
	})
}

// DecodeMsgpack reads what EncodeMsgpack writes, and checks the elements against the shape.
func (t *Tensor) DecodeMsgpack(decoder *msgpack.Decoder) error {
	var p packed
	if err := decoder.Decode(&p); err != nil {
		return err
	}
	dtype, err := ParseDType(p.DType)
	if err != nil {
		return err
	}
	var decoded *Tensor
	if dtype == String {
		decoded, err = Vector(mapped(p.Strings, func(b []byte) string { return string(b) })...).Reshape(p.Shape.Clone())
	} else {
		decoded, err = FromBytes(dtype, p.Shape.Clone(), p.Data)
	}
	if err != nil {
		return err
	}
	*t = *decoded
	return nil
}
