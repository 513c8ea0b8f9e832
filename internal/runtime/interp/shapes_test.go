package interp

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trestle-ml/trestle/internal/backend/device"
	"github.com/trestle-ml/trestle/internal/compiler/cluster"
	"github.com/trestle-ml/trestle/internal/compiler/lower"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/ir/hlo"
	"github.com/trestle-ml/trestle/internal/runtime/slots"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const centring = `
x = Placeholder() dtype=float32
at = Placeholder() dtype=int32
zero = Const() dtype=int32 value=int32[]{0}
mean = Mean(x, zero) T=float32 Tidx=int32
centred = Sub(x, mean) T=float32
picked = GatherV2(centred, at, zero) Tparams=float32 Tindices=int32 Taxis=int32
positive = Greater(x, mean) T=float32
where = Where(positive) T=bool
total = Sum(where, zero) T=int64 Tidx=int32`

func counting(n int) *tensor.Tensor {
	return tensor.FromInts(tensor.Float32, tensor.Shape{n}, hlo.Axes(n))
}

// wantCentred calls "x -> centred" with the first n numbers.
func (c *caller) wantCentred(n int) {
	c.t.Helper()
	got, err := c.Run(c.ctx, []*tensor.Tensor{counting(n)}, c.options)
	if err != nil || got[0].Len() != n || got[0].Float64s()[n-1] != float64(n-1)/2 {
		c.t.Errorf("%d numbers gave %v and %v", n, got, err)
	}
}

// settle waits for the compilations that no call waits for.
func (f *fixture) settle() { f.model.programs.compiling.Wait() }

func (f *fixture) wantAtMost(lowerings int32) {
	f.t.Helper()
	if f.settle(); f.lowerings.Load() > lowerings {
		f.t.Errorf("there were %d lowerings, want at most %d", f.lowerings.Load(), lowerings)
	}
}

func TestThousandsOfShapesShareAFewPrograms(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> centred")
	var callers sync.WaitGroup
	for sizes := range slices.Chunk(rand.New(rand.NewPCG(1, 1)).Perm(3000), 200) {
		callers.Go(func() {
			for _, n := range sizes {
				c.wantCentred(n + 1)
			}
		})
	}
	callers.Wait()
	f.wantAtMost(12)
}

func TestSizesThatComeFromDataSharePrograms(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> total")
	for n := 2; n < 200; n += 2 {
		got, err := c.Run(c.ctx, []*tensor.Tensor{counting(n)}, c.options)
		if want := (n/2 + n - 1) * n / 4; err != nil || got[0].Ints()[0] != want {
			t.Fatalf("%d numbers gave %v and %v, want %d", n, got, err, want)
		}
	}
	f.wantAtMost(10)
}

func TestAShapeThatKeepsComingGetsItsOwnProgram(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> centred")
	c.wantCentred(5)
	for range 1000 {
		c.wantCentred(7)
	}
	f.settle()
	f.wantCount("lowerings", &f.lowerings, 3)
	padded := f.model.programs.Entries()[1]
	if padded.Value.template == nil {
		padded = f.model.programs.Entries()[2]
	}
	padded.Remove()
	c.wantCentred(7)
	f.wantCount("lowerings", &f.lowerings, 3)
}

func TestAnEvictedPaddedProgramIsCompiledAgain(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> centred")
	c.wantCentred(5)
	c.wantCentred(7)
	f.model.programs.Clear()
	c.wantCentred(7)
	c.wantCentred(8)
	f.wantCount("lowerings", &f.lowerings, 3)
}

func TestAnIndexInThePaddingIsOutOfRange(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x at -> picked")
	c.want("[0.5 -0.5]", "[1, 2]", "[1, 0]")
	c.want("[1.5 0.5 0.5]", "[1, 2, 3, 4]", "[3, 2, 2]")
	c.wantError(status.InvalidArgument, "[0, 3), got [0 3]", "[1, 2, 3]", "[0, 3]")
}

func TestShapesThatDoNotFitInMemoryWhenPaddedRunExactly(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> centred")
	c.wantCentred(5)
	f.onLower = func() error {
		f.onLower = nil
		return status.Errorf(status.ResourceExhausted, "too large")
	}
	c.wantCentred(7)
}

func TestShapesShareProgramsAgainOnceTheLowererPadsThem(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> centred")
	c.wantCentred(1000)
	f.onLower = func() error {
		f.onLower = nil
		return status.Errorf(status.Unsupported, "the request for a padded program was made of another module")
	}
	for n := 999; n > 700; n-- {
		c.wantCentred(n)
	}
	f.wantAtMost(unpaddedShapes + 4)
}

func TestALoopWhoseTensorGrowsDoesNotCompileAtEachStep(t *testing.T) {
	f := newFixture(t, `
x = Placeholder() dtype=int32
grown = While(x) T=[int32] cond=@short body=@longer
function short(x: int32) -> (more: bool) {
  size = Size(x) T=int32
  limit = Const() dtype=int32 value=int32[]{300}
  less = Less(size:output:0, limit:output:0) T=int32
  return less:z:0
}
function longer(x: int32) -> (y: int32) {
  zero = Const() dtype=int32 value=int32[]{0}
  one = Const() dtype=int32 value=int32[]{1}
  last = Max(x, zero:output:0) T=int32 Tidx=int32 keep_dims=true
  next = AddV2(last:output:0, one:output:0) T=int32
  joined = ConcatV2(x, next:z:0, zero:output:0) N=2 T=int32 Tidx=int32
  return joined:output:0
}`)
	got, err := f.load("x -> grown").run("[0]")
	if err != nil || !slices.Equal(got[0].Ints(), hlo.Axes(300)) {
		t.Errorf("got %v and %v", got, err)
	}
	f.wantAtMost(16)
}

// slowDevice is a device whose programs take seconds to compile, as a PJRT plug-in's do.
type slowDevice struct{ device.Device }

func (d slowDevice) LoadCached(program *hlo.Program, _ device.Cache) (device.Executable, error) {
	return d.Load(program)
}

func TestASlowCompilerIsAskedForFewPrograms(t *testing.T) {
	const width = 256
	f := newFixture(t, fmt.Sprintf(`
x = Placeholder() dtype=float32
w = Const() dtype=float32 value=float32[%d,%[1]d]{%s}
y = MatMul(x, w) T=float32`, width, strings.Repeat("1,", width*width-1)+"2"))
	f.model.Device = slowDevice{f.model.Device}
	c := f.load("x -> y")
	for _, n := range rand.New(rand.NewPCG(2, 2)).Perm(500) {
		must(c.Run(c.ctx, []*tensor.Tensor{tensor.New(tensor.Float32, tensor.Shape{n + 1, width})}, c.options))
	}
	f.wantAtMost(6)
}

func TestShorterSequencesAreCompiledAhead(t *testing.T) {
	f := newFixture(t, `
x = Placeholder() dtype=float32 shape=shape[1,?]
y = Softmax(x) T=float32`)
	c := f.load("x -> y")
	c.Anticipate([]graph.PartialShape{c.plan.Feeds[0].Shape}, func() {})
	call := func(n int) {
		got := must(c.Run(c.ctx, []*tensor.Tensor{tensor.New(tensor.Float32, tensor.Shape{1, n})}, c.options))[0]
		if got.Len() != n || got.Float64s()[n-1] != float64(1/float32(n)) {
			t.Errorf("%d zeros gave %v", n, got)
		}
	}
	call(20)
	f.settle()
	f.onLower = func() error { return status.Errorf(status.Unavailable, "no lowerer") }
	for n := 20; n > 0; n-- {
		call(n)
	}
}

// stalledPipeline's next lowering after stalls is set tells started, and lasts until it is cancelled.
type stalledPipeline struct {
	Pipeline
	stalls  atomic.Bool
	started chan struct{}
}

func (p *stalledPipeline) Lower(ctx context.Context, channel int, key string, spec *graph.Spec) (*lower.Outcome, error) {
	if p.stalls.CompareAndSwap(true, false) {
		p.started <- struct{}{}
		<-ctx.Done()
		return nil, status.From(ctx.Err())
	}
	return p.Pipeline.Lower(ctx, channel, key, spec)
}

func TestAWriteDoesNotWaitForAProgramThatIsCompiledAhead(t *testing.T) {
	f := newFixture(t, `
x = Placeholder() dtype=int32 shape=shape[1,?]
to = Placeholder() dtype=int32
w = VarHandleOp() dtype=int32 shared_name="w"
set = AssignVariableOp(w, to) dtype=int32
read = ReadVariableOp(w) dtype=int32
y = Mul(x, read) T=int32`)
	pipeline := &stalledPipeline{Pipeline: f, started: make(chan struct{}, 1)}
	f.model.Pipeline = pipeline
	c, set := f.load("x -> y"), f.load("to -> ^set")
	set.want("", "[2]")
	c.want("[2 4 6 8]", "[[1, 2, 3, 4]]")
	c.Anticipate([]graph.PartialShape{c.plan.Feeds[0].Shape}, func() {})
	pipeline.stalls.Store(true)
	c.want("[2 4 6 8]", "[[1, 2, 3, 4]]")
	<-pipeline.started
	written := make(chan struct{})
	go func() {
		defer close(written)
		set.want("", "[3]")
	}()
	select {
	case <-written:
	case <-time.After(30 * time.Second):
		f.model.programs.stop()
		<-written
		t.Fatal("the write waited for the lowerer")
	}
	f.settle()
	c.want("[3 6 9]", "[[1, 2, 3]]")
}

func TestSmallerImagesAreCompiledAhead(t *testing.T) {
	f := newFixture(t, `
x = Placeholder() dtype=float32 shape=shape[1,?,?,1]
y = MaxPool(x) T=float32 ksize=[1,3,3,1] strides=[1,2,2,1] padding="SAME"`)
	c, rounds := f.load("x -> y"), 0
	c.Anticipate([]graph.PartialShape{c.plan.Feeds[0].Shape}, func() { rounds++ })
	call := func(height, width int) {
		got := must(c.Run(c.ctx, []*tensor.Tensor{counting(height*width).View(0, tensor.Shape{1, height, width, 1})}, c.options))[0]
		if got.Len() != (height+1)/2*((width+1)/2) || got.Ints()[got.Len()-1] != height*width-1 {
			t.Errorf("%dx%d gave %v", height, width, got)
		}
	}
	call(24, 32)
	f.settle()
	f.onLower = func() error { return status.Errorf(status.Unavailable, "no lowerer") }
	for height := 5; height <= 24; height++ {
		for width := 5; width <= 32; width++ {
			call(height, width)
		}
	}
	if f.settle(); rounds != 1 {
		t.Errorf("there were %d rounds of compiling ahead, want 1", rounds)
	}
}

func TestPaddedProgramsFollowTheValuesAndShapesOfWeights(t *testing.T) {
	f := newFixture(t, `
x = Placeholder() dtype=int32
w = VarHandleOp() dtype=int32 shared_name="w"
set = AssignVariableOp(w, x) dtype=int32
read = ReadVariableOp(w) dtype=int32
zero = Const() dtype=int32 value=int32[]{0}
size = Size(read) T=int32
picked = GatherV2(read, read, zero) Tparams=int32 Tindices=int32 Taxis=int32
greatest = Max(picked, zero) T=int32 Tidx=int32
scaled = Mul(x, size) T=int32
y = AddV2(scaled, greatest) T=int32`)
	c, set := f.load("x -> y"), f.load("x -> ^set")
	c.wantError(status.FailedPrecondition, `"w"`, "[1, 2]")
	c.wantError(status.FailedPrecondition, `"w"`, "[1, 2, 3]")
	set.want("", "[1, 0]")
	c.want("[3 5 7]", "[1, 2, 3]")
	c.want("[3 5 7 9 11]", "[1, 2, 3, 4, 5]")
	set.want("", "[2, 2, 0]")
	c.want("[5 8 11]", "[1, 2, 3]")
	c.want("[5 8 11 14 17]", "[1, 2, 3, 4, 5]")
	set.want("", "[2, 3, 0]")
	c.wantError(status.InvalidArgument, "[0, 3), got [2 3 0]", "[1, 2, 3, 4, 5, 6]")
}

func TestAFilterGradientSharesProgramsAndKeepsANaNToItsTaps(t *testing.T) {
	f := newFixture(t, `
x = Placeholder() dtype=float32
dy = Placeholder() dtype=float32
sizes = Const() dtype=int32 value=int32[4]{1,2,1,1}
y = Conv2DBackpropFilter(x, sizes, dy) T=float32 strides=[1,1,1,1] padding="VALID"
one = Const() dtype=int32 value=int32[]{1}
steps = VarHandleOp() dtype=int32 shared_name="steps"
start = AssignVariableOp(steps, one) dtype=int32
count = AssignAddVariableOp(steps, one) dtype=int32
read = ReadVariableOp(steps) dtype=int32`)
	f.load("-> ^start").want("")
	c := f.load("x dy -> y ^count")
	want := func(n int, last float32) {
		x, dy := counting(n).View(0, tensor.Shape{1, 1, n, 1}), tensor.FromInts(tensor.Float32, tensor.Shape{1, 1, n - 1, 1}, hlo.Repeat(1, n-1))
		tensor.Data[float32](x)[n-1] = last
		sum := float32((n - 1) * (n - 2) / 2)
		if got := summary(must(c.Run(c.ctx, []*tensor.Tensor{x, dy}, c.options))); got != tensor.Vector(sum, sum+last).Summary(2) {
			t.Errorf("%d numbers that end in %v gave %s, want %v and %v", n, last, got, sum, sum+last)
		}
	}
	for n := 60; n > 4; n-- {
		want(n, 7)
	}
	f.wantAtMost(4)
	want(30, float32(math.NaN()))
	want(31, float32(math.Inf(1)))
	f.load("-> read").want("59") // a call that runs again writes once
}

func TestADynamicDimensionHasItsSizeUntilItIsRemoved(t *testing.T) {
	onHostAndDevice(t, `
x = Placeholder() dtype=int32
axis = Placeholder() dtype=int32
size = Placeholder() dtype=int32
bounded = XlaSetBound(size, size)
short = XlaSetDynamicDimensionSize(x, axis, bounded) T=int32
greatest = Max(short, axis) T=int32 Tidx=int32 keep_dims=true
lowered = Sub(short, greatest) T=int32
whole = XlaRemoveDynamicDimensionSize(lowered, axis) T=int32
sums = Cumsum(short, axis) T=int32 Tidx=int32
unknown = XlaRemoveDynamicDimensionSize(sums, axis) T=int32`, func(f *fixture) {
		c := f.load("x axis size -> lowered whole")
		c.want("[-1 0 -1 0] [-1 0 1 -1 0 1]", "[[1, 2, 3], [4, 5, 6]]", "1", "2")
		c.want("[0 0 0] [0 0 0 3 3 3]", "[[1, 2, 3], [4, 5, 6]]", "0", "1")
		c.wantError(status.InvalidArgument, "cannot have size 4", "[[1, 2, 3], [4, 5, 6]]", "1", "4")
		call := &graph.Signature{Inputs: []graph.Endpoint{{Tensor: "x"}, {Tensor: "axis"}, {Tensor: "size"}}, Outputs: []graph.Endpoint{{Tensor: "unknown"}}}
		if _, err := cluster.Build(t.Context(), f.graph, call, cluster.Options{}); status.CodeOf(err) != status.Unsupported {
			t.Errorf("got %v, want a refusal of a bound that is not known", err)
		}
	})
}

func TestCallsThatWaitForTheSameNewShapesGiveUpTheirSlots(t *testing.T) {
	f := newFixture(t, centring)
	c := f.load("x -> centred")
	c.wantCentred(5)
	queue, fetched := &slots.Queue{Slots: 1}, make(chan struct{})
	f.model.Pipeline = lateFragments{f, fetched}
	var callers sync.WaitGroup
	for range 40 { // more than may run, however overdue they are
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		slot := must(queue.Enter(ctx))
		callers.Go(func() {
			defer slot.Leave(true)
			(&caller{Runner: c.Runner, t: t, ctx: slot}).wantCentred(7)
		})
	}
	close(fetched)
	callers.Wait()
	f.wantAtMost(3)
}

// lateFragments gives no fragment until a channel is closed.
type lateFragments struct {
	*fixture
	ready chan struct{}
}

func (p lateFragments) Fragment(ctx context.Context, key string) (*graph.Fragment, error) {
	<-p.ready
	return p.fixture.Fragment(ctx, key)
}

func TestAFamilyForgetsItsEvictedPrograms(t *testing.T) {
	f := newFixture(t, centring)
	s := &site{Model: f.model, step: new(graph.Step), key: f.plan("x -> centred").Fragments[0].Key}
	s.shapes.init()
	l := &launch{site: s, call: new(call)}
	l.roles = must(f.Fragment(t.Context(), s.key)).Roles
	for _, n := range []int{5, 7, 20, 70, 300} {
		l.inputs, l.key = []value{{tensor: counting(n)}}, fmt.Append(nil, n)
		must(l.choose(t.Context())).Release()
		f.model.programs.Clear()
	}
	if notes := len(l.fit.family.programs); notes != 1 {
		t.Errorf("it knows of %d programs, want the last alone", notes)
	}
}
