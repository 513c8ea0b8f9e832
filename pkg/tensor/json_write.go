package tensor

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/trestle-ml/trestle/pkg/status"
)

// MarshalJSON writes t as {"dtype": "float32", "shape": [2], "values": [1.5, "NaN"]}. The values are flat,
// in row-major order. A complex number takes two, and a string that is not UTF-8 is {"b64": "..."}.
func (t *Tensor) MarshalJSON() ([]byte, error) {
	if !t.dtype.Valid() || t.dtype.IsObject() {
		return nil, status.Invalidf("a %v tensor cannot be written as JSON", t.dtype)
	}
	out := fmt.Appendf(make([]byte, 0, 64+8*t.Len()), `{"dtype":"%v","shape":%v,"values":[`, t.dtype, t.shape)
	switch d := t.dtype; {
	case d == String:
		out = appendEach(out, t.strings, appendJSONString)
	case d == Bool:
		out = appendEach(out, Data[bool](t), strconv.AppendBool)
	case d == Uint64:
		out = appendEach(out, Data[uint64](t), func(out []byte, v uint64) []byte { return strconv.AppendUint(out, v, 10) })
	case d.IsInteger():
		out = appendEach(out, t.Int64s(), func(out []byte, v int64) []byte { return strconv.AppendInt(out, v, 10) })
	default:
		bits := 32
		if d.Real() == Float64 {
			bits = 64
		}
		out = appendEach(out, t.parts().Float64s(), func(out []byte, v float64) []byte { return appendJSONFloat(out, v, bits) })
	}
	return append(out, "]}"...), nil
}

// parts views a numeric tensor as a vector, in which a complex number takes two elements.
func (t *Tensor) parts() *Tensor {
	part := t.dtype.Real()
	return &Tensor{dtype: part, shape: Shape{len(t.bytes) / part.Size()}, bytes: t.bytes}
}

func appendEach[T any](out []byte, values []T, appendOne func([]byte, T) []byte) []byte {
	for i, value := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendOne(out, value)
	}
	return out
}

func appendJSONFloat(out []byte, value float64, bits int) []byte {
	switch {
	case math.IsNaN(value):
		return append(out, `"NaN"`...)
	case math.IsInf(value, 1):
		return append(out, `"Infinity"`...)
	case math.IsInf(value, -1):
		return append(out, `"-Infinity"`...)
	case value == 0 && math.Signbit(value): // many parsers read "-0" as an integer, and lose the sign
		return append(out, "-0.0"...)
	default:
		return strconv.AppendFloat(out, value, 'g', -1, bits)
	}
}

func appendJSONString(out []byte, text string) []byte {
	if !utf8.ValidString(text) {
		out = base64.StdEncoding.AppendEncode(append(out, `{"b64":"`...), []byte(text))
		return append(out, `"}`...)
	}
	quoted, _ := json.Marshal(text) // no string fails
	return append(out, quoted...)
}

// WriteJSON writes an object that maps names to tensors, one a line, sorted by name.
func WriteJSON(w io.Writer, tensors map[string]*Tensor) error {
	out := []byte("{")
	for i, name := range slices.Sorted(maps.Keys(tensors)) {
		value, err := tensors[name].MarshalJSON()
		if err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		if i > 0 {
			out = append(out, ',')
		}
		key, _ := json.Marshal(name) // no string fails
		out = fmt.Appendf(out, "\n  %s: %s", key, value)
	}
	if len(tensors) > 0 {
		out = append(out, '\n')
	}
	_, err := w.Write(append(out, "}\n"...))
	return err
}
