package stack_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// stateful has a variable of 300,000 floats and a table. Its step adds random numbers to some elements, puts them in the table under
// their indexes, and removes other keys. Its node endless writes the variable, and then loops until it is stopped.
const stateful = `
node { name: "at" op: "Placeholder" attr { key: "dtype" value { type: DT_INT64 } } }
node { name: "gone" op: "Placeholder" attr { key: "dtype" value { type: DT_INT64 } } }
node { name: "v" op: "VarHandleOp" attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape { dim { size: 300000 } } } } attr { key: "shared_name" value { s: "v" } } }
node { name: "zeros" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 300000 } } float_val: 0 } } } }
node { name: "reset" op: "AssignVariableOp" input: ["v", "zeros"] attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "count" op: "Shape" input: "at" attr { key: "T" value { type: DT_INT64 } } }
node { name: "draw" op: "RandomUniform" input: "count" attr { key: "T" value { type: DT_INT32 } } attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "seed" value { i: 7 } } }
node { name: "add" op: "ResourceScatterAdd" input: ["v", "at", "draw"] attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "Tindices" value { type: DT_INT64 } } }
node { name: "t" op: "MutableHashTableV2" attr { key: "key_dtype" value { type: DT_INT64 } } attr { key: "value_dtype" value { type: DT_FLOAT } } attr { key: "shared_name" value { s: "t" } } }
node { name: "put" op: "LookupTableInsertV2" input: ["t", "at", "draw"] attr { key: "Tin" value { type: DT_INT64 } } attr { key: "Tout" value { type: DT_FLOAT } } }
node { name: "step" op: "LookupTableRemoveV2" input: ["t", "gone", "^put", "^add"] attr { key: "Tin" value { type: DT_INT64 } } }
node { name: "read" op: "ReadVariableOp" input: "v" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "entries" op: "LookupTableExportV2" input: "t" attr { key: "Tkeys" value { type: DT_INT64 } } attr { key: "Tvalues" value { type: DT_FLOAT } } }
node { name: "size" op: "LookupTableSizeV2" input: ["t", "^step"] }
node { name: "endless" op: "While" input: "size" attr { key: "T" value { list { type: DT_INT64 } } }
	attr { key: "cond" value { func { name: "more" } } } attr { key: "body" value { func { name: "flip" } } } }
library {
	function { signature { name: "more" input_arg { name: "v" type: DT_INT64 } output_arg { name: "b" type: DT_BOOL } }
		node_def { name: "b" op: "Cast" input: "v" attr { key: "SrcT" value { type: DT_INT64 } } attr { key: "DstT" value { type: DT_BOOL } } }
		ret { key: "b" value: "b:y:0" } }
	function { signature { name: "flip" input_arg { name: "v" type: DT_INT64 } output_arg { name: "w" type: DT_INT64 } }
		node_def { name: "w" op: "Neg" input: "v" attr { key: "T" value { type: DT_INT64 } } } ret { key: "w" value: "w:y:0" } }
}`

// twins is the stateful model in a deployment that suffers faults, and in a stack that does not.
type twins struct {
	t             *testing.T
	tested, sound *client.Client
	random        *rand.Rand
}

func loadTwins(t *testing.T, c *client.Client) *twins {
	w := &twins{t, c, start(t, stack.Config{}).Client(), rand.New(rand.NewPCG(1, 2))}
	for _, c := range []*client.Client{w.tested, w.sound} {
		load(t, c, "m", []byte(stateful))
	}
	w.call(client.Call{Targets: []string{"reset"}})
	return w
}

// call requires both to give the same bits.
func (w *twins) call(call client.Call) {
	w.t.Helper()
	got := bustest.Must(w.tested.Call(bustest.Context(w.t), "m", call))(w.t)
	for name, want := range bustest.Must(w.sound.Call(bustest.Context(w.t), "m", call))(w.t).Outputs {
		if !slices.Equal(got.Outputs[name].Bytes(), want.Bytes()) {
			w.t.Fatalf("%s is %v, want %v", name, got.Outputs[name], want)
		}
	}
	if got.Resumed != nil {
		w.t.Errorf("nothing was lost, yet the caller was told %+v", got.Resumed)
	}
}

func (w *twins) step(fetch string) client.Call {
	keys := func() *tensor.Tensor {
		return tensor.Vector(w.random.Int64N(30)*10_000, w.random.Int64N(30)*10_000, w.random.Int64N(300_000))
	}
	return client.Call{Inputs: map[string]*tensor.Tensor{"at": keys(), "gone": keys()}, Fetches: []string{fetch}}
}

func (w *twins) train(steps int) {
	w.t.Helper()
	for range steps {
		w.call(w.step("size"))
	}
	w.compare()
}

func (w *twins) compare() {
	w.t.Helper()
	w.call(client.Call{Fetches: []string{"read", "entries:0", "entries:1"}})
}

func (d *deployment) journalState() jetstream.StreamState {
	js := bustest.Must(jetstream.New(d.Plain()))(d.t)
	return bustest.Must(js.Stream(bustest.Context(d.t), "TRESTLE_JOURNAL"))(d.t).CachedInfo().State
}

func TestAcknowledgedWritesAndRandomDrawsOutliveTheirOwner(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	start(t, stack.Config{Server: d.URL, Services: stack.Services()[:3], CollectAfter: 20 * time.Millisecond})
	owner := d.addExecutor("")
	w := loadTwins(t, d.client)
	for round := range 2 {
		before := d.journalState().Bytes
		w.train(20)
		if grown := d.journalState().Bytes - before; grown > 200_000 {
			t.Errorf("20 small writes took %d bytes of journal", grown)
		}
		if round == 1 {
			bustest.Must(d.client.Snapshot(bustest.Context(t), "m"))(t)
			if left := d.journalState().Msgs; left != 1 {
				t.Errorf("a snapshot left %d messages in the journal", left)
			}
			w.train(5)
		}
		last := w.step("size")
		last.ID = fmt.Sprint("last of round ", round)
		w.call(last)
		bustest.Check(t, owner.Close())
		owner = d.addExecutor("")
		w.call(last)
		w.compare()
	}
	w.train(5)
	bustest.Check(t, d.client.Unload(bustest.Context(t), "m"))
	bustest.Eventually(t, "the journals to be collected", func() bool { return d.journalState().Msgs == 0 })
}

func TestACallThatIsCutShortWritesNothing(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	d.add()
	w := loadTwins(t, d.client)
	w.train(3)
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := d.client.Call(brief, "m", w.step("endless"))
	bustest.WantError(t, err, status.DeadlineExceeded)
	w.train(3)
}

func TestADrainStoresStateThatAnEndlessCallWouldHoldUp(t *testing.T) {
	t.Parallel()
	config := stack.Config{DataDir: t.TempDir(), NoJournal: true, SnapshotInterval: time.Hour, Listen: "127.0.0.1:0"}
	first := start(t, config)
	w := loadTwins(t, first.Client())
	w.train(5)
	load(t, w.tested, "other", []byte(stateful))
	bustest.Must(w.tested.Call(t.Context(), "other", client.Call{Targets: []string{"reset"}}))(t)
	endless, plain := w.step("endless"), bustest.Must(nats.Connect(first.URL()))(t)
	defer plain.Close()
	calls := bustest.Must(plain.SubscribeSync("trestle.run.other"))(t)
	bustest.Check(t, plain.Flush())
	go func() { _, _ = first.Client().Call(t.Context(), "other", endless) }()
	bustest.Must(calls.NextMsgWithContext(bustest.Context(t)))(t) // a drain takes in what the server has sent
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	bustest.WantError(t, first.Drain(brief), status.DeadlineExceeded, "work in hand")

	_, err := stack.Start(t.Context(), config)
	bustest.WantError(t, err, status.FailedPrecondition, "another server")
	bustest.Check(t, first.Close())
	w.tested = start(t, config).Client()
	w.train(5)
}

func TestADrainThatCannotStoreStateFails(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	services := start(t, stack.Config{Server: d.URL, NoJournal: true})
	d.loadCounter().run(1, "reset")
	bustest.Check(t, bustest.Must(jetstream.New(d.Plain()))(t).DeleteStream(ctx, "TRESTLE_ARTEFACTS"))
	bustest.WantError(t, services.Drain(ctx), status.DataLoss, `"counter"`)
}

// listed has a variable that holds a list. Its node push adds an optional ragged tensor to that, and last is the values of the last of those.
const listed = `
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "any" op: "Const" attr { key: "dtype" value { type: DT_INT32 } } attr { key: "value" value { tensor { dtype: DT_INT32 int_val: -1 } } } }
node { name: "one" op: "Const" attr { key: "dtype" value { type: DT_INT32 } } attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 1 } } } }
node { name: "splits" op: "Const" attr { key: "dtype" value { type: DT_INT64 } } attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape { dim { size: 3 } } int64_val: [0, 0, 2] } } } }
node { name: "v" op: "VarHandleOp" attr { key: "dtype" value { type: DT_VARIANT } } attr { key: "shape" value { shape {} } } attr { key: "shared_name" value { s: "v" } } }
node { name: "unset" op: "TensorListReserve" input: ["any", "one"] attr { key: "element_dtype" value { type: DT_VARIANT } } attr { key: "shape_type" value { type: DT_INT32 } } }
node { name: "reset" op: "AssignVariableOp" input: ["v", "unset"] attr { key: "dtype" value { type: DT_VARIANT } } }
node { name: "list" op: "ReadVariableOp" input: "v" attr { key: "dtype" value { type: DT_VARIANT } } }
node { name: "ragged" op: "RaggedTensorToVariant" input: ["splits", "x"] attr { key: "RAGGED_RANK" value { i: 1 } } attr { key: "Tvalues" value { type: DT_FLOAT } } attr { key: "batched_input" value { b: false } } }
node { name: "some" op: "OptionalFromValue" input: "ragged" attr { key: "Toutput_types" value { list { type: DT_VARIANT } } } }
node { name: "longer" op: "TensorListPushBack" input: ["list", "some"] attr { key: "element_dtype" value { type: DT_VARIANT } } }
node { name: "push" op: "AssignVariableOp" input: ["v", "longer"] attr { key: "dtype" value { type: DT_VARIANT } } }
node { name: "length" op: "TensorListLength" input: "list" }
node { name: "popped" op: "TensorListPopBack" input: ["list", "any"] attr { key: "element_dtype" value { type: DT_VARIANT } } }
node { name: "held" op: "OptionalGetValue" input: "popped:1" attr { key: "output_types" value { list { type: DT_VARIANT } } } attr { key: "output_shapes" value { list { shape {} } } } }
node { name: "last" op: "RaggedTensorFromVariant" input: "held" attr { key: "input_ragged_rank" value { i: 1 } } attr { key: "output_ragged_rank" value { i: 1 } } attr { key: "Tvalues" value { type: DT_FLOAT } } }`

func TestAVariantInAVariableOutlivesItsOwner(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	d.addCompilers()
	owner := d.addExecutor("")
	load(t, d.client, "m", []byte(listed))
	bustest.Must(d.client.Call(ctx, "m", client.Call{Targets: []string{"reset"}}))(t)
	for round, stop := range []func() error{func() error { return owner.Close() }, func() error { return owner.Drain(ctx) }} {
		bustest.Must(d.client.Call(ctx, "m", client.Call{Inputs: feed(float32(round), 7).Inputs, Targets: []string{"push"}}))(t)
		bustest.Check(t, stop())
		owner = d.addExecutor("")
		got := bustest.Must(d.client.Call(ctx, "m", client.Call{Fetches: []string{"length", "last:0", "last:1"}}))(t).Outputs
		if got["length"].Ints()[0] != round+2 || !slices.Equal(got["last:0"].Ints(), []int{0, 0, 2}) || !slices.Equal(tensor.Data[float32](got["last:1"]), []float32{float32(round), 7}) {
			t.Errorf("after round %d the list has %v", round, got)
		}
	}
	_, err := d.client.Export(ctx, "m", t.TempDir())
	bustest.WantError(t, err, status.Unsupported, "holds a variant")
}

func TestAnotherCallWithTheSameIDGetsNoResultAndIsNotApplied(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	d.addCompilers()
	owner := d.addExecutor("")
	w := loadTwins(t, d.client)
	mine, theirs := w.step("size"), w.step("size")
	mine.ID, theirs.ID = "1", "1"
	w.call(mine)
	bustest.Check(t, owner.Close())
	d.addExecutor("")
	for _, other := range []client.Call{theirs, {ID: "1", Targets: []string{"reset"}}} {
		_, err := d.client.Call(bustest.Context(t), "m", other)
		bustest.WantError(t, err, status.InvalidArgument, "belongs to an earlier call")
	}
	w.call(mine)
	w.compare()
}
