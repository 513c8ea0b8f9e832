package wire

import (
	"slices"
	"testing"

	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// FuzzDecode reads the same bytes as each message that a client or a worker can send. That covers package codec and tensors' encodings too.
func FuzzDecode(f *testing.F) {
	tensors := Tensors{"x": tensor.Vector[float32](1, 2), "s": tensor.Vector("a", "")}
	call := &Call{Inputs: tensors, Signature: "s", Fetches: []string{"y:0"}, Version: 2}
	for _, message := range []Message{
		call, &Call{Inputs: tensors}, &Result{Outputs: tensors}, &Call{ByReference: map[string]string{"x": "float32[2]"}},
		&HostResult{Retvals: []*tensor.Tensor{tensor.Scalar(true)}},
		&Submission{Model: "m", Files: []File{{Path: "p", Data: []byte{1}}}, Call: call}, &Reply{Error: status.Invalidf("no")},
	} {
		for _, encoding := range []Encoding{Msgpack, JSON} {
			seed, err := encoding.Encode(message)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(seed)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, message := range []Message{new(Call), new(Result), new(HostResult), new(Submission), new(Registration)} {
			err := Decode(slices.Clone(data), message)
			if status.CodeOf(err) == status.Internal {
				t.Fatalf("decoding a %T: %v", message, err)
			}
			if err != nil {
				continue
			}
			if _, err := Msgpack.Encode(message); err != nil {
				t.Fatalf("a %T that was read cannot be written: %v", message, err)
			}
		}
	})
}
