package wire

import (
	"bytes"
	"encoding/binary"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/trestle-ml/trestle/pkg/tensor"
)

const (
	// stringBytes is what a string costs beside its text.
	stringBytes = 16
	// jsonValueBytes is what a value costs while JSON is read, and jsonTextBytes while it is written, in a buffer that grows.
	jsonValueBytes, jsonTextBytes = 96, 40
)

// DecodedBytes estimates the memory that a message takes, with what Decode makes of it.
func DecodedBytes(data []byte) int {
	if EncodingOf(data) == JSON {
		return 2*len(data) + jsonValueBytes*bytes.Count(data, []byte{','})
	}
	if data[0] == msgpcode.FixedMapLow|5 && bytes.HasPrefix(data[1:], []byte("\xa6format")) { // as encodeDirect writes
		return len(data)
	}
	// A shorter list than those with a length of 32 bits costs little.
	strings := 0
	for _, after := range bytes.Split(data, append([]byte("\xa7strings"), msgpcode.Array32))[1:] {
		if len(after) >= 4 {
			strings += int(min(uint64(binary.BigEndian.Uint32(after)), uint64(len(after))))
		}
	}
	return 2*len(data) + stringBytes*strings
}

// TensorBytes estimates the memory of some tensors, and that of their encoding.
func (e Encoding) TensorBytes(tensors map[string]*tensor.Tensor) (held, encoded int) {
	values := 0
	for _, t := range tensors {
		held, values = held+len(t.Bytes()), values+t.Len()
		if t.DType() == tensor.String {
			for _, text := range tensor.Data[string](t) {
				held += stringBytes + len(text)
			}
		}
	}
	if e == JSON {
		return held, 2*held + jsonTextBytes*values
	}
	return held, held
}
