package stack_test

import (
	"bytes"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-ml/trestle/internal/ir/tfproto"
	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func start(t testing.TB, config stack.Config) *stack.Stack {
	t.Helper()
	s := bustest.Must(stack.Start(bustest.Context(t), config))(t)
	t.Cleanup(func() { bustest.Check(t, s.Close()) })
	return s
}

func load(t testing.TB, c *client.Client, name string, model []byte) *client.Model {
	t.Helper()
	return bustest.Must(c.Load(bustest.Context(t), name, client.Bytes(model), client.LoadOptions{}))(t)
}

// awaitQueues waits until the services have finished their queued work. A model can be ready while
// an earlier stage has yet to remove its spent uploads, count its message and acknowledge it.
func awaitQueues(t testing.TB, c *client.Client) {
	t.Helper()
	bustest.Eventually(t, "the work queues to empty", func() bool {
		return !slices.ContainsFunc(bustest.Must(c.Status(bustest.Context(t)))(t), func(stage client.Stage) bool { return stage.Backlog > 0 })
	})
}

func feed[T tensor.Element](values ...T) client.Call {
	return client.Call{Inputs: map[string]*tensor.Tensor{"x": tensor.Vector(values...)}}
}

// wantY makes a call whose only output is a float32 tensor.
func wantY(t testing.TB, c *client.Client, name string, call client.Call, want ...float32) {
	t.Helper()
	result := bustest.Must(c.Call(bustest.Context(t), name, call))(t)
	if len(result.Outputs) != 1 {
		t.Fatalf("got outputs %v, want one", result.Outputs)
	}
	for _, output := range result.Outputs {
		if !slices.Equal(tensor.Data[float32](output), want) {
			t.Fatalf("got %v, want %v", output, tensor.Vector(want...))
		}
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	before := runtime.NumGoroutine()
	s := start(t, stack.Config{})
	load(t, s.Client(), "double", bustest.Scale(2, -1))
	wantY(t, s.Client(), "double", feed[float32](1, 2), 2, 4)
	if files := bustest.Must(os.ReadDir(scratch))(t); len(files) > 0 || s.URL() != "" {
		t.Errorf("a private stack has files %v and the address %q", files, s.URL())
	}
	bustest.Check(t, s.Close())

	defer func() {
		if t.Failed() {
			var stacks bytes.Buffer
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			t.Log(&stacks)
		}
	}()
	bustest.Eventually(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= before })
	_, err := s.Client().Call(bustest.Context(t), "double", feed[float32](1))
	bustest.WantError(t, err, status.Canceled, "closed")
}

func TestDataOutlivesTheStack(t *testing.T) {
	config := stack.Config{DataDir: filepath.Join(t.TempDir(), "new"), Listen: "127.0.0.1:0"}
	first := start(t, config)
	load(t, first.Client(), "offset", bustest.Offset(100))
	bustest.Check(t, first.Close())

	second := start(t, config)
	outside := bustest.Must(client.Connect(bustest.Context(t), second.URL()))(t)
	defer outside.Close()
	wantY(t, outside, "offset", feed[float32](0), slices.Repeat([]float32{12.078431}, 100)...)
}

func TestABadConfigIsRefusedWithItsReason(t *testing.T) {
	taken := bustest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer taken.Close()
	file := filepath.Join(t.TempDir(), "file")
	bustest.Check(t, os.WriteFile(file, nil, 0o600))
	for word, c := range map[string]struct {
		config stack.Config
		code   status.Code
	}{
		"gateway":     {stack.Config{Services: []stack.Service{"gateway"}}, status.InvalidArgument},
		"gpu":         {stack.Config{Role: "gpu"}, status.InvalidArgument},
		"HOST:PORT":   {stack.Config{Listen: "4222"}, status.InvalidArgument},
		"data folder": {stack.Config{Server: "nats://" + taken.Addr().String(), DataDir: file}, status.InvalidArgument},
		"listen":      {stack.Config{Listen: taken.Addr().String()}, status.Unavailable},
		"directory":   {stack.Config{DataDir: file}, status.Unavailable},
	} {
		_, err := stack.Start(bustest.Context(t), c.config)
		bustest.WantError(t, err, c.code, word)
	}
}

func TestDrainEndsReadiness(t *testing.T) {
	s, ctx := start(t, stack.Config{}), bustest.Context(t)
	bustest.Check(t, s.Ready(ctx))
	bustest.Check(t, s.Drain(ctx))
	bustest.WantError(t, s.Ready(ctx), status.Unavailable, "stopping")
}

func BenchmarkCall(b *testing.B) {
	for name, length := range map[string]int{"tiny": 4, "600kB": 150_000} {
		b.Run(name, func(b *testing.B) {
			c, ctx := start(b, stack.Config{}).Client(), b.Context()
			// Only the first element comes back, as an image model's reply is small too.
			load(b, c, "m", append(bustest.Scale(2, length), `
				node { name: "zero" op: "Const" attr { key: "dtype" value { type: DT_INT32 } } attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 0 } } } }
				node { name: "first" op: "Gather" input: "y" input: "zero"
					attr { key: "Tindices" value { type: DT_INT32 } } attr { key: "Tparams" value { type: DT_FLOAT } } }`...))
			call := feed(make([]float32, length)...)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := c.Call(ctx, "m", call); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestAModelOutlivesItsFileOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	const size = 200_000
	var g tfproto.Graph // the weights of a text file would be copied out of it
	bustest.Check(t, prototext.Unmarshal(bustest.Offset(size), &g))
	model := bustest.Must(proto.Marshal(&g))(t)
	overwrite := func(path string) error { return os.WriteFile(path, make([]byte, len(model)), 0o600) }
	for name, c := range map[string]struct {
		config stack.Config
		change func(path string) error
		fails  bool
	}{
		"private, deleted":       {stack.Config{}, os.Remove, false},
		"private, overwritten":   {stack.Config{}, overwrite, false},
		"in place, deleted":      {stack.Config{ReadInPlace: true}, os.Remove, false},
		"in place, overwritten":  {stack.Config{ReadInPlace: true}, overwrite, true},
		"listening, overwritten": {stack.Config{Listen: "127.0.0.1:0"}, overwrite, false},
		"with data, overwritten": {stack.Config{DataDir: t.TempDir()}, overwrite, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, models, path := bustest.Context(t), start(t, c.config).Client(), filepath.Join(t.TempDir(), "graph.pb")
			bustest.Check(t, os.WriteFile(path, model, 0o600))
			bustest.Must(models.Load(ctx, "m", client.Path(path), client.LoadOptions{}))(t)
			bustest.Check(t, c.change(path))
			if c.fails {
				_, err := models.Call(ctx, "m", feed[float32](0))
				bustest.WantError(t, err, status.DataLoss, "graph.pb", "load the model again")
			} else {
				wantY(t, models, "m", feed[float32](0), slices.Repeat([]float32{12.078431}, size)...)
			}
		})
	}
}
