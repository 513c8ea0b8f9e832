package tfproto

import (
	"encoding/binary"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// ParseTensor reads a serialised Tensor.
func ParseTensor(data []byte) (*tensor.Tensor, error) {
	var t Tensor
	if err := proto.Unmarshal(data, &t); err != nil {
		return nil, status.Invalidf("the bytes are not a serialised tensor: %w", err)
	}
	if !t.GetDtype().DType().Valid() {
		return nil, status.Invalidf("the bytes are not a serialised tensor of a known type")
	}
	return t.elements(t.GetDtype().DType(), t.GetTensorShape().Dims())
}

// SerializeTensor undoes ParseTensor. Strings are listed as values, unless they are to be packed as raw content.
func SerializeTensor(t *tensor.Tensor, packed bool) ([]byte, error) {
	message := &Tensor{Dtype: ElementType(t.DType()), TensorShape: &Shape{}, TensorContent: t.Bytes()}
	for _, dim := range t.Shape() {
		message.TensorShape.Dim = append(message.TensorShape.Dim, &Shape_Dim{Size: int64(dim)})
	}
	switch {
	case t.DType().IsObject():
		return nil, status.Errorf(status.Unsupported, "a tensor of type %v cannot be serialised", t.DType())
	case t.DType() == tensor.String && packed:
		for _, text := range tensor.Data[string](t) {
			message.TensorContent = binary.AppendUvarint(message.TensorContent, uint64(len(text)))
		}
		message.TensorContent = append(message.TensorContent, strings.Join(tensor.Data[string](t), "")...)
	case t.DType() == tensor.String:
		for _, text := range tensor.Data[string](t) {
			message.StringVal = append(message.StringVal, []byte(text))
		}
	}
	return proto.Marshal(message)
}
