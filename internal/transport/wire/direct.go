package wire

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/trestle-ml/trestle/internal/base/buffers"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// The commonest call and result, those with only numeric tensors or an outline of them, are written and read here without
// reflection, and their tensors stay where they lie in the message. This is only a short cut: whatever it
// declines, errors included, goes to the general codec, and tests hold the two to the same answers.

// encodeDirect writes a message into an empty body, if it is of the common kind.
func (b *Body) encodeDirect(message Message) (ok bool) {
	out := b.rest
	switch m := message.(type) {
	case *Call:
		if len(m.Fetches)+len(m.Targets)+len(m.Grad)+len(m.Wrt) > 0 || m.Profile || m.Snapshot || !isCount(m.Version) {
			return false
		}
		out = appendCount(appendText(append(out, msgpcode.FixedMapLow|5), "format"), m.Format)
		out = appendText(appendText(out, "id"), m.ID)
		out = appendCount(appendText(out, "version"), m.Version)
		out = appendText(appendText(out, "signature"), m.Signature)
		return b.endWith(out, "inputs", m.Inputs, m.ByReference)
	case *Result:
		if m.Error != nil || len(m.Profile) > 0 || m.Resumed != nil || m.Snapshot != nil || !isCount(m.Version) {
			return false
		}
		out = appendCount(appendText(append(out, msgpcode.FixedMapLow|5), "format"), m.Format)
		out = appendCount(appendText(out, "version"), m.Version)
		out = appendText(appendText(out, "trace_id"), m.TraceID)
		out = appendText(appendText(out, "kernels"), m.Kernels)
		return b.endWith(out, "outputs", m.Outputs, m.ByReference)
	}
	return false
}

func isCount(n int) bool { return 0 <= n && n <= math.MaxInt32 }

// appendHead writes a number or a length: in the code itself if it is below limit, or else in 32 bits.
func appendHead(out []byte, n int, short, limit, long byte) []byte {
	if n < int(limit) {
		return append(out, short|byte(n))
	}
	return binary.BigEndian.AppendUint32(append(out, long), uint32(n))
}

func appendCount(out []byte, n int) []byte { return appendHead(out, n, 0, 128, msgpcode.Uint32) }

func appendText(out []byte, text string) []byte {
	return append(appendHead(out, len(text), msgpcode.FixedStrLow, 32, msgpcode.Str32), text...)
}

func appendMap(out []byte, key string, entries int) []byte {
	return appendHead(appendText(out, key), entries, msgpcode.FixedMapLow, 16, msgpcode.Map32)
}

const outlineKey = "by_reference"

// endWith makes the body of a message's start, and either its tensors under a key or their outline.
func (b *Body) endWith(out []byte, key string, tensors Tensors, outline map[string]string) (ok bool) {
	if len(outline) > 0 {
		b.rest = appendMap(out, outlineKey, len(outline))
		for name, shape := range outline {
			b.rest = appendText(appendText(b.rest, name), shape)
		}
		return len(tensors) == 0
	}
	out = appendMap(out, key, len(tensors))
	for name, t := range tensors {
		if t == nil || t.DType().Size() == 0 || t.Len() == 0 || !isCount(len(t.Bytes())) {
			return false
		}
		out = append(appendText(out, name), msgpcode.FixedMapLow|3)
		out = appendText(appendText(out, "dtype"), t.DType().String())
		out = appendHead(appendText(out, "shape"), t.Rank(), msgpcode.FixedArrayLow, 16, msgpcode.Array32)
		for _, dim := range t.Shape() {
			out = appendCount(out, dim)
		}
		if out = appendHead(appendText(out, "data"), len(t.Bytes()), 0, 0, msgpcode.Bin32); len(t.Bytes()) < buffers.Large {
			out = append(out, t.Bytes()...)
		} else {
			b.inserts = append(b.inserts, insert{len(out), t.Bytes()})
		}
	}
	b.rest = out
	return true
}

// cursor reads what encodeDirect writes. Once it has met anything else, it is failed and returns zeros.
type cursor struct {
	data   []byte
	at     int
	failed bool
}

func (c *cursor) take(n int) []byte {
	if c.failed = c.failed || n < 0 || n > len(c.data)-c.at; c.failed {
		return nil
	}
	c.at += n
	return c.data[c.at-n : c.at]
}

func (c *cursor) head(short, limit, long byte) int {
	code := c.take(1)
	if code != nil && code[0]-short < limit {
		return int(code[0] - short)
	}
	c.failed = c.failed || code[0] != long
	if wide := c.take(4); wide != nil {
		return int(binary.BigEndian.Uint32(wide))
	}
	return 0
}

func (c *cursor) count() int   { return c.head(0, 128, msgpcode.Uint32) }
func (c *cursor) entries() int { return c.head(msgpcode.FixedMapLow, 16, msgpcode.Map32) }
func (c *cursor) text() []byte { return c.take(c.head(msgpcode.FixedStrLow, 32, msgpcode.Str32)) }

func (c *cursor) expect(holds bool) *cursor {
	c.failed = c.failed || !holds
	return c
}

func (c *cursor) key(name string) *cursor { return c.expect(string(c.text()) == name) }

// decodeDirect reads a message if it is of the common kind, and otherwise changes nothing.
func decodeDirect(data []byte, message Message) (ok bool) {
	c := &cursor{data: data}
	switch m := message.(type) {
	case *Call:
		var call Call
		call.Format = c.expect(c.entries() == 5).key("format").count()
		call.ID = string(c.key("id").text())
		call.Version, call.Signature = c.key("version").count(), string(c.key("signature").text())
		if call.Inputs, call.ByReference = c.end("inputs"); !c.failed {
			*m = call
		}
	case *Result:
		var result Result
		result.Format = c.expect(c.entries() == 5).key("format").count()
		result.Version, result.TraceID, result.Kernels = c.key("version").count(), string(c.key("trace_id").text()), string(c.key("kernels").text())
		if result.Outputs, result.ByReference = c.end("outputs"); !c.failed {
			*m = result
		}
	default:
		return false
	}
	return !c.failed
}

// end reads what endWith writes.
func (c *cursor) end(key string) (Tensors, map[string]string) {
	if found := c.text(); string(found) != outlineKey {
		return c.expect(string(found) == key).lastTensors(), nil
	}
	// An entry takes far more memory than its bytes, and only the general codec bounds that.
	const longest = 1 << 10
	outline, n := map[string]string{}, c.entries()
	for c.expect(n <= longest); n > 0 && !c.failed; n-- {
		name := string(c.text())
		outline[name] = string(c.text())
	}
	c.expect(c.at == len(c.data))
	return nil, outline
}

// lying is a tensor whose elements are still in the message.
type lying struct {
	name       string
	dtype      tensor.DType
	shape      tensor.Shape
	start, end int
}

// lastTensors reads the tensors that end a message.
func (c *cursor) lastTensors() Tensors {
	found := make([]lying, 0, 8)
	for n := c.entries(); n > 0 && !c.failed; n-- {
		found = append(found, c.tensor())
	}
	if c.expect(c.at == len(c.data)).failed {
		return nil
	}
	tensors := make(Tensors, len(found))
	for _, t := range found {
		// Misaligned elements slide back over their own key and length, which take ten bytes. That costs no allocation.
		elements := c.data[t.start:t.end:t.end]
		if excess := int(uintptr(unsafe.Pointer(&elements[0])) % uintptr(t.dtype.Real().Size())); excess > 0 {
			elements = c.data[t.start-excess : t.end-excess : t.end-excess]
			copy(elements, c.data[t.start:t.end])
		}
		tensors[t.name], _ = tensor.FromBytes(t.dtype, t.shape, elements) // tensor has checked all that it checks
	}
	return tensors
}

func (c *cursor) tensor() (t lying) {
	t.name = string(c.text())
	name := c.expect(c.entries() == 3).key("dtype").text()
	for d := tensor.Float32; d.Valid() && t.dtype == tensor.Invalid; d++ {
		if d.String() == string(name) {
			t.dtype = d
		}
	}
	rank := c.key("shape").head(msgpcode.FixedArrayLow, 16, msgpcode.Array32)
	if c.expect(t.dtype.Size() > 0 && 0 <= rank && rank <= math.MaxUint8).failed {
		return t
	}
	t.shape = make(tensor.Shape, rank)
	for i := range t.shape {
		t.shape[i] = c.count()
	}
	elements := c.take(c.key("data").head(0, 0, msgpcode.Bin32))
	t.start, t.end = c.at-len(elements), c.at
	c.expect(len(elements) > 0 && tensor.CheckSize(t.dtype, t.shape) == nil && len(elements) == t.shape.Size()*t.dtype.Size())
	if t.dtype == tensor.Bool && !c.failed {
		_, err := tensor.FromBytes(t.dtype, t.shape, elements)
		c.expect(err == nil)
	}
	return t
}
