package interp

import (
	"math/rand/v2"
	"testing"

	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// strided pads an image to even sides, and halves it three times. Which of its sizes are odd changes from call to call.
const strided = `
x = Placeholder() dtype=float32 shape=shape[?,?,?,1]
shape = Shape(x) T=float32
steps = Const() dtype=int32 value=int32[4]{1,2,2,1}
odd = FloorMod(shape, steps) T=int32
none = ZerosLike(odd) T=int32
edges = Pack(none, odd) T=int32 N=2 axis=1
even = Pad(x, edges) T=float32 Tpaddings=int32
half = MaxPool(even) T=float32 ksize=[1,3,3,1] strides=[1,2,2,1] padding="SAME"
quarter = MaxPool(half) T=float32 ksize=[1,3,3,1] strides=[1,2,2,1] padding="SAME"
y = MaxPool(quarter) T=float32 ksize=[1,3,3,1] strides=[1,2,2,1] padding="SAME"`

func (c *caller) wantPooled(batch, height, width int) {
	c.t.Helper()
	size := batch * height * width
	got := must(c.Run(c.ctx, []*tensor.Tensor{counting(size).View(0, tensor.Shape{batch, height, width, 1})}, c.options))[0]
	if !got.Shape().Equal(tensor.Shape{batch, (height + 7) / 8, (width + 7) / 8, 1}) || got.Ints()[got.Len()-1] != size-1 {
		c.t.Errorf("%d images of %dx%d gave %v", batch, height, width, got)
	}
}

func TestAPatternIsLearntBeforeItsFirstProgramIsCompiled(t *testing.T) {
	f := newFixture(t, strided)
	c, random := f.load("x -> y"), rand.New(rand.NewPCG(1, 1))
	c.wantPooled(2, 56, 56)
	for _, batch := range []int{2, 1} { // a batch of 1 has a structure of its own
		c.wantPooled(batch, 55, 53)
		for range 100 {
			c.wantPooled(batch, 17+random.IntN(37), 17+random.IntN(37))
		}
	}
	f.wantAtMost(3)
}

func TestAFewFixedShapesGetProgramsOfTheirOwn(t *testing.T) {
	f := newFixture(t, strided)
	c := f.load("x -> y")
	c.wantPooled(1, 32, 32)
	c.wantPooled(8, 32, 32)
	for _, entry := range f.model.programs.Entries() {
		if entry.Value.template != nil {
			t.Error("a program is padded")
		}
	}
}

func TestProgramsThatWereCompiledAheadServeSmallerBatches(t *testing.T) {
	f := newFixture(t, strided)
	c := f.load("x -> y")
	c.Anticipate([]graph.PartialShape{c.plan.Feeds[0].Shape}, func() {})
	c.wantPooled(4, 48, 48)
	f.settle()
	ahead := f.lowerings.Load()
	c.wantPooled(2, 41, 30)
	c.wantPooled(3, 25, 47)
	f.wantAtMost(ahead)
}

func TestASlowCompilerIsAskedAheadForOneProgram(t *testing.T) {
	f := newFixture(t, strided)
	f.model.Device = slowDevice{f.model.Device}
	c := f.load("x -> y")
	c.Anticipate([]graph.PartialShape{c.plan.Feeds[0].Shape}, func() {})
	c.wantPooled(1, 512, 512)
	f.settle()
	c.wantPooled(1, 300, 411)
	f.wantAtMost(2)
}

func TestMadeUpShapesKeepWhatTheRealOnesShare(t *testing.T) {
	spec := func(image, mask tensor.Shape) *graph.Spec {
		return &graph.Spec{Params: []graph.ArgSpec{{Shape: image}, {Shape: mask}}}
	}
	first, latest := spec(tensor.Shape{4, 256, 100, 3}, tensor.Shape{100}), spec(tensor.Shape{1, 160, 77, 3}, tensor.Shape{77})
	random, widths := rand.New(rand.NewPCG(1, 1)), map[int]bool{}
	for range 100 {
		made := smaller(latest, first, random)
		image, mask := made.Params[0].Shape, made.Params[1].Shape
		if widths[image[2]] = true; image[0] != 1 || image[1]%32 != 0 || image[2] != mask[0] || image[2] > 77 || image[3] != 3 {
			t.Fatalf("got %v and %v", image, mask)
		}
	}
	if len(widths) < 30 {
		t.Errorf("got only the widths %v", widths)
	}
}
