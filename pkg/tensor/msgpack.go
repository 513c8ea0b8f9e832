package tensor

import (
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/trestle-ml/trestle/pkg/status"
)

// packed is a tensor in messages and artefacts. Numbers travel as raw bytes, which
// is some forty times faster than a msgpack array.
type packed struct {
	DType   string   `msgpack:"dtype"`
	Shape   Shape    `msgpack:"shape"`
	Data    []byte   `msgpack:"data,omitempty"`
	Strings binaries `msgpack:"strings,omitempty"`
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
		Strings: t.strings,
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
		decoded, err = Vector(p.Strings...).Reshape(p.Shape.Clone())
	} else {
		decoded, err = FromBytes(dtype, p.Shape.Clone(), p.Data)
	}
	if err != nil {
		return err
	}
	*t = *decoded
	return nil
}

// binaries is strings that travel as msgpack's bytes, since they need not be text.
type binaries []string

// EncodeMsgpack writes an array.
func (b binaries) EncodeMsgpack(encoder *msgpack.Encoder) error {
	err := encoder.EncodeArrayLen(len(b))
	for i := 0; i < len(b) && err == nil; i++ {
		if err = encoder.EncodeBytesLen(len(b[i])); err == nil {
			_, err = encoder.Writer().Write(unsafe.Slice(unsafe.StringData(b[i]), len(b[i])))
		}
	}
	return err
}

// DecodeMsgpack reads an array, and trusts its stated length only so far before the elements have come.
func (b *binaries) DecodeMsgpack(decoder *msgpack.Decoder) error {
	const trusted = 1 << 16
	count, err := decoder.DecodeArrayLen()
	*b = make(binaries, 0, max(0, min(count, trusted)))
	for len(*b) < count && err == nil {
		var text string
		text, err = decoder.DecodeString()
		*b = append(*b, text)
	}
	return err
}
