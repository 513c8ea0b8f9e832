//go:build pjrt

package conformance_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/backend/pjrt"
	"github.com/trestle-ml/trestle/internal/compiler/cluster"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/interp"
	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/testing/conformance"
	"github.com/trestle-ml/trestle/internal/testing/kerneltest"
	"github.com/trestle-ml/trestle/internal/testing/pjrttest"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func newPJRT(t *testing.T) *pjrt.Device {
	d := bustest.Must(pjrt.New(pjrt.Config{Plugin: pjrttest.Plugin(t), MaxCallBytes: 4 << 30}))(t)
	t.Cleanup(func() { bustest.Check(t, d.Close()) })
	return d
}

func TestRecordedOnPJRT(t *testing.T) {
	config := conformance.Config{Device: newPJRT(t), Remote: true}
	eachCase(t, suites(t), func(t *testing.T, c *conformance.Case) { replay(t, c, config) })
}

// watchedDevice counts its programs, and notes how much had been downloaded when a program last returned.
type watchedDevice struct {
	*pjrt.Device
	downloaded int64
	loads      atomic.Int32
}

type watchedProgram struct {
	device.Executable
	on *watchedDevice
}

func (d *watchedDevice) Load(program *hlo.Program) (device.Executable, error) {
	d.loads.Add(1)
	loaded, err := d.Device.Load(program)
	return watchedProgram{loaded, d}, err
}

func (p watchedProgram) Keep(ctx context.Context, call device.Call) ([]device.Resident, error) {
	defer func() { p.on.downloaded = p.on.Usage().DownloadedBytes }()
	return p.Executable.(device.Keeper).Keep(ctx, call)
}

func TestTrainingOnPJRTMovesOnlyItsInputsAndOutputs(t *testing.T) {
	// reportBytes allows for the report of a step's checks, and is far less than any model's variables.
	const reportBytes = 64
	cases := bustest.Must(conformance.ReadSuite(recorded + "/programs/training.jsonl"))(t)
	for _, name := range []string{"training/v1_adam", "training/mlp"} {
		c, d := cases[slices.IndexFunc(cases, func(c *conformance.Case) bool { return c.Name == name })], &watchedDevice{Device: newPJRT(t)}
		session, step := open(t.Context(), t, c, conformance.Config{Device: d}), &c.Steps[1]
		bustest.Check(t, session.Check(t.Context(), c))
		prepared := bustest.Must(session.Prepare(t.Context(), step, bustest.Must(c.Tensors(step.Feeds))(t)))(t)
		train := func() []*tensor.Tensor {
			return bustest.Must(prepared.Run(t.Context(), prepared.Feeds, interp.RunOptions{}))(t)
		}
		train()
		before, outputs := d.Usage(), train()
		after := d.Usage()
		up, down := after.UploadedBytes-before.UploadedBytes, after.DownloadedBytes-before.DownloadedBytes
		if !prepared.Plan.Writes || up != bytesOf(prepared.Feeds) || down > bytesOf(outputs)+reportBytes || after.HeldBytes > before.HeldBytes || after.HeldBytes == 0 {
			t.Errorf("%s: a step with %d bytes of inputs and %d of outputs took the device from %+v to %+v", name, bytesOf(prepared.Feeds), bytesOf(outputs), before, after)
		}
		if late := after.DownloadedBytes - d.downloaded; late != 0 || down == 0 {
			t.Errorf("%s: of %d bytes, %d were not downloaded with the run", name, down, late)
		}
		if session.Close(); d.Usage().HeldBytes != 0 {
			t.Errorf("%s: %d bytes outlive the model", name, d.Usage().HeldBytes)
		}
	}
}

func bytesOf(tensors []*tensor.Tensor) (total int64) {
	for _, t := range tensors {
		total += int64(len(t.Bytes()))
	}
	return total
}

func TestManyLengthsShareAFewProgramsOnPJRT(t *testing.T) {
	g := bustest.Must(graph.Parse(`
x = Placeholder() dtype=float32
at = Placeholder() dtype=int32
zero = Const() dtype=int32 value=int32[]{0}
scores = MatMul(x, x) T=float32 transpose_b=true
weights = Softmax(scores) T=float32
mixed = MatMul(weights, x) T=float32
y = GatherV2(mixed, at, zero) Tparams=float32 Tindices=int32 Taxis=int32`))(t)
	d := &watchedDevice{Device: newPJRT(t)}
	padded := bustest.Must(conformance.Open(t.Context(), g, nil, conformance.Config{Device: d}))(t)
	defer padded.Close()
	onHost := bustest.Must(conformance.Open(t.Context(), g, nil, conformance.Config{Device: d.Device, Cluster: cluster.Options{Host: []string{"*"}}}))(t)
	defer onHost.Close()
	random, step := rand.New(rand.NewPCG(1, 1)), &conformance.Step{Fetches: []string{"y"}}
	feeds := map[string]*tensor.Tensor{"x": nil, "at": nil}
	runner, reference := bustest.Must(padded.Prepare(t.Context(), step, feeds))(t), bustest.Must(onHost.Prepare(t.Context(), step, feeds))(t)
	for _, n := range random.Perm(200) {
		x := kerneltest.Random(random, hlo.Type{DType: tensor.Float32, Shape: tensor.Shape{n + 1, 4}})
		args := []*tensor.Tensor{tensor.Vector(int32(n), 0), x}
		got, want := bustest.Must(runner.Run(t.Context(), args, interp.RunOptions{}))(t), bustest.Must(reference.Run(t.Context(), args, interp.RunOptions{}))(t)
		if err := new(conformance.Case).Compare(got[0], want[0]); err != nil {
			t.Fatalf("length %d: %v", n+1, err)
		}
		_, err := runner.Run(t.Context(), []*tensor.Tensor{tensor.Vector(int32(n+1), 0), x}, interp.RunOptions{})
		if want := fmt.Sprintf("[0, %d), got [%[1]d 0]", n+1); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
	if loads := d.loads.Load(); loads > 6 {
		t.Errorf("200 lengths took %d programs, want at most 6", loads)
	}
}

func TestAFilterGradientThatMeetsANaNWritesOnceOnPJRT(t *testing.T) {
	g := bustest.Must(graph.Parse(`
x = Placeholder() dtype=float32
dy = Placeholder() dtype=float32
sizes = Const() dtype=int32 value=int32[4]{1,2,1,1}
zeros = Const() dtype=float32 value=float32[1,2,1,1]{0,0}
w = VarHandleOp() dtype=float32 shared_name="w"
init = AssignVariableOp(w, zeros) dtype=float32
gradient = Conv2DBackpropFilter(x, sizes, dy) T=float32 strides=[1,1,1,1] padding="VALID"
add = AssignAddVariableOp(w, gradient) dtype=float32
y = ReadVariableOp(w, ^add) dtype=float32`))(t)
	d := &watchedDevice{Device: newPJRT(t)}
	session := bustest.Must(conformance.Open(t.Context(), g, nil, conformance.Config{Device: d}))(t)
	defer session.Close()
	bustest.Must(bustest.Must(session.Prepare(t.Context(), &conformance.Step{Targets: []string{"init"}}, nil))(t).Run(t.Context(), nil, interp.RunOptions{}))(t)
	train := bustest.Must(session.Prepare(t.Context(), &conformance.Step{Fetches: []string{"y"}}, map[string]*tensor.Tensor{"dy": nil, "x": nil}))(t)
	ones := func(n int) *tensor.Tensor {
		return tensor.FromInts(tensor.Float32, tensor.Shape{1, 1, n, 1}, hlo.Repeat(1, n))
	}
	for n, sum := 14, 0.0; n > 8; n-- {
		x := ones(n)
		if n == 9 {
			tensor.Data[float32](x)[n-1] = float32(math.NaN())
		}
		got := bustest.Must(train.Run(t.Context(), []*tensor.Tensor{ones(n - 1), x}, interp.RunOptions{}))(t)[0].Float64s()
		if sum += float64(n - 1); got[0] != sum || math.IsNaN(got[1]) != (n == 9) {
			t.Errorf("length %d gave %v, want %v first", n, got, sum)
		}
	}
	if loads := d.loads.Load(); loads > 4 {
		t.Errorf("there were %d programs, want at most 4", loads)
	}
}
