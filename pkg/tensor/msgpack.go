package tensor

import (
	"bytes"
	"io"
	"math"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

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

// stringBlock is how many bytes of short strings are written or read at once, as a call for each would cost more than
// its bytes. Those that are read together share their memory, so it is also the most that one of them can keep alive.
const stringBlock = 4 << 10

// EncodeMsgpack writes an array.
func (b binaries) EncodeMsgpack(encoder *msgpack.Encoder) error {
	err := encoder.EncodeArrayLen(len(b))
	var block []byte
	for len(b) > 0 && err == nil {
		for block = block[:0]; len(b) > 0 && len(b[0]) <= math.MaxUint8 && len(block) < stringBlock; b = b[1:] {
			block = append(append(block, msgpcode.Bin8, byte(len(b[0]))), b[0]...)
		}
		if len(block) > 0 {
			_, err = encoder.Writer().Write(block)
			continue
		}
		err = encoder.EncodeBytes(unsafe.Slice(unsafe.StringData(b[0]), len(b[0])))
		b = b[1:]
	}
	return err
}

// DecodeMsgpack reads an array, and trusts its stated length only so far before the elements have come.
func (b *binaries) DecodeMsgpack(decoder *msgpack.Decoder) error {
	const trusted, fewStrings = 1 << 16, 16
	count, err := decoder.DecodeArrayLen()
	texts := make(binaries, 0, max(0, min(count, trusted)))
	source, inMemory := decoder.Buffered().(*bytes.Reader)
	for len(texts) < count && err == nil {
		var text string
		text, err = decoder.DecodeString()
		texts = append(texts, text)
		if inMemory && err == nil && len(text) <= math.MaxUint8 && count-len(texts) > fewStrings {
			texts, err = texts.withBlock(source, count)
		}
	}
	*b = texts
	return err
}

// withBlock appends the strings that lie whole in the next block of source, until there are count in all.
func (b binaries) withBlock(source *bytes.Reader, count int) (binaries, error) {
	block := make([]byte, min(stringBlock, source.Len()))
	if _, err := io.ReadFull(source, block); err != nil {
		return b, err
	}
	rest := unsafe.String(unsafe.SliceData(block), len(block))
	for len(b) < count && len(rest) > 2 {
		start, length := 2, int(rest[1])
		if rest[0] == msgpcode.Bin16 {
			start, length = 3, length<<8|int(rest[2])
		} else if rest[0] != msgpcode.Bin8 {
			break
		}
		if start+length > len(rest) {
			break
		}
		b, rest = append(b, rest[start:start+length]), rest[start+length:]
	}
	_, err := source.Seek(-int64(len(rest)), io.SeekCurrent)
	return b, err
}
