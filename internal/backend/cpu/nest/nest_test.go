package nest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-ml/trestle/internal/ir/hlo"
)

// describe writes each nest as its loops, with "r" for a reduced one, "v" for the vector one and "b" for blocks.
func describe(nests []*Nest) string {
	var words []string
	for _, n := range nests {
		var loops []string
		for k, d := range n.Dims {
			loop := fmt.Sprint(d.Size)
			if d.Reduced {
				loop += "r"
			}
			if k == n.Vector {
				loop += "v"
			} else if n.Blocked && k == n.Vector-1 {
				loop += "b"
			}
			loops = append(loops, loop)
		}
		words = append(words, strings.Join(loops, "x"))
	}
	return strings.Join(words, " ")
}

func TestPlans(t *testing.T) {
	const zero = "%zero = constant() literal=float32[]{0} "
	for _, c := range []struct{ name, params, body, want string }{
		{"dimensions that run on are one loop", "%x: float32[4,5,6]", "%y = abs(%x)", "120v"},
		{"a broadcast splits them", "%x: float32[4,5,16], %b: float32[16]", "%s = broadcast_in_dim(%b) dims=[2] : float32[4,5,16] %y = add(%x, %s)", "20x16v"},
		{"a transpose is read in blocks", "%x: float32[40,24]", "%y = transpose(%x) dims=[1,0]", "24bx40v"},
		{"long lanes have no blocks", "%x: float64[40,24]", "%y = transpose(%x) dims=[1,0]", "24x40v"},
		{"a sum along rows", "%x: float32[30,100]", "%y = reduce(%x) dims=[1] combiner=add", "30x100rv"},
		{"a sum down columns", "%x: float32[30,100]", "%y = reduce(%x) dims=[0] combiner=add", "100vx30r"},
		{"very short rows each take a lane", "%x: float32[500,2]", "%y = reduce(%x) dims=[1] combiner=add", "500vx2r"},
		{"a box for each part", "%a: float32[9,16], %b: float32[9,24]", "%y = concatenate(%a, %b) axis=1", "9x16v 9x24v"},
		{"boxes for padding and holes", "%x: float32[3,8]", zero + "%y = pad(%x, %zero) low=[2,0] high=[0,0] interior=[1,0]", "8v 3x8v 3x8v"},
		{"a reduction is never cut", "%x: float32[4,8]", zero + "%p = pad(%x, %zero) low=[0,1] high=[0,0] interior=[0,0] %y = reduce(%p) dims=[1] combiner=add", ""},
		{"no strides undo this reshape", "%x: float32[4,6]", "%t = transpose(%x) dims=[1,0] %r = reshape(%t) : float32[4,6] %y = transpose(%r) dims=[1,0]", ""},
		{"a table must be in memory", "%x: float32[1,1,5,8], %i: int32[1,3]", "%a = abs(%x) %y = gather(%a, %i)", ""},
	} {
		m, err := hlo.Parse("(" + c.params + ") { " + c.body + " return %y }")
		if err != nil {
			t.Fatal(c.name, err)
		}
		if got := describe(Plan(m.Main.Results, func(v *hlo.Value) bool { return v.Op != hlo.Parameter }, 8)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestBytesCountsABroadcastOperandOnce(t *testing.T) {
	m, err := hlo.Parse("(%x: float32[20,16], %b: float32[16]) { %s = broadcast_in_dim(%b) dims=[1] : float32[20,16] %y = add(%x, %s) return %y }")
	if err != nil {
		t.Fatal(err)
	}
	nests := Plan(m.Main.Results, func(v *hlo.Value) bool { return v.Op != hlo.Parameter }, 8)
	if got, want := nests[0].Bytes(), 4*(20*16+16+20*16); got != want {
		t.Errorf("the nest touches %d bytes, want %d", got, want)
	}
}
