package interp

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/trestle-ml/trestle/internal/base/basics"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const stateful = `
x = Placeholder() dtype=int64
key = Placeholder() dtype=string
v = VarHandleOp() dtype=int64 shape=shape[] shared_name="v"
set = AssignVariableOp(v, x) dtype=int64
add = AssignAddVariableOp(v, x) dtype=int64
read = ReadVariableOp(v) dtype=int64
sum = ReadVariableOp(v, ^add) dtype=int64
table = MutableHashTableV2() key_dtype=string value_dtype=int64 shared_name="table"
insert = LookupTableInsertV2(table, key, x) Tin=string Tout=int64
absent = Const() dtype=int64 value=int64[]{-1}
found = LookupTableFindV2(table, key, absent) Tin=string Tout=int64
file = ReadFile(key)
asset assets/words.txt blob abcdef 1 3`

func TestAVariableIsMissingUntilItIsSet(t *testing.T) {
	onHostAndDevice(t, stateful, func(f *fixture) {
		read := f.load("-> read")
		if missing := f.model.Missing(read.plan); len(missing) != 1 {
			t.Errorf("%q are missing, want the variable", missing)
		}
		read.wantError(status.FailedPrecondition, `"v"`)
		f.load("x -> ^set").want("", "5")
		if read.want("5"); len(f.model.Missing(read.plan)) > 0 {
			t.Error("the variable is still missing")
		}
	})
}

func TestConcurrentWritesLoseNothingAndChangeNoEarlierResult(t *testing.T) {
	onHostAndDevice(t, stateful, func(f *fixture) {
		const calls = 50
		f.load("x -> ^set").want("", "0")
		add, results := f.load("x -> sum"), make([][]*tensor.Tensor, calls)
		var callers sync.WaitGroup
		for i := range results {
			callers.Go(func() { results[i] = must(add.run("1")) })
		}
		callers.Wait()
		sums := basics.Map(results, func(result []*tensor.Tensor) int { return result[0].Ints()[0] })
		if slices.Sort(sums); sums[0] != 1 || sums[calls-1] != calls || len(slices.Compact(sums)) != calls {
			t.Errorf("the calls saw %v, want each of 1 to %d once", sums, calls)
		}
	})
}

func TestAStateIsFrozenAndRestoresVariablesAndTables(t *testing.T) {
	onHostAndDevice(t, stateful, func(f *fixture) {
		f.load("key x -> ^set ^insert").want("", `"a"`, "1")
		write := f.load("key x -> ^add ^insert")
		write.want("", `"b"`, "2")
		state := must(f.model.State(t.Context()))
		write.want("", `"b"`, "40")

		// The second model never touches its table, and must still pass it on.
		for _, m := range []*Model{f.runtime.NewModel(nil), f.model} {
			if err := m.Restore(state); err != nil {
				t.Fatal(err)
			}
			state = must(m.State(t.Context()))
		}
		f.load("key -> read found").want("3 [1 2 -1]", `["a", "b", "c"]`)
	})
}

func TestAWarmReaderSeesEachChangeOfAVariable(t *testing.T) {
	f := newFixture(t, stateful+"\ntwice = AddV2(read, read) T=int64")
	set, reader := f.load("x -> ^set"), f.load("-> twice")
	expect := func(want string) {
		t.Helper()
		reader.want(want)
		reader.want(want)
	}
	set.want("", "1")
	state, first := must(f.model.State(t.Context())), f.model.checkpoint()
	expect("2")
	set.want("", "[3, 4]")
	expect("[6 8]")
	f.model.rollBack(first)
	expect("2")
	set.want("", "5")
	expect("10")
	if err := f.model.Restore(state); err != nil {
		t.Fatal(err)
	}
	expect("2")
}

func TestAWarmReaderKeepsNoReplacedValueAlive(t *testing.T) {
	f := newFixture(t, stateful+"\ntwice = AddV2(read, read) T=int64")
	set, reader := f.load("x -> ^set"), f.load("-> twice")
	set.want("", "1")
	reader.want("2")
	replaced := weak.Make(f.model.variable("v").current.Load())
	set.want("", "2")
	if runtime.GC(); replaced.Value() != nil {
		t.Error("the first value outlived a collection")
	}
	reader.want("4")
}

func TestModelsShareNoState(t *testing.T) {
	f := newFixture(t, stateful)
	f.load("key x -> ^set ^insert").want("", `"a"`, "1")
	defer f.model.Close()
	f.model = f.runtime.NewModel(nil)
	f.load("key -> found").want("-1", `"a"`)
	f.load("-> read").wantError(status.FailedPrecondition, `"v"`)
}

func TestAModelReadsOnlyItsOwnAssets(t *testing.T) {
	c := newFixture(t, stateful).load("key -> file")
	c.want("bcd", `"assets/words.txt"`)
	c.want("bcd", `"/where/it/was/saved/words.txt"`)
	c.wantError(status.NotFound, "no asset", `"state_test.go"`)
}

// asReplica loads a call whose launches belong to a second replica, and sends them to a peer.
func (f *fixture) asReplica(call string, peer Peer) *caller {
	plan := f.plan(call)
	plan.Replicated = true
	for i := range plan.Body.Steps {
		plan.Body.Steps[i].Replica = 1
	}
	return &caller{must(f.model.Load(f.t.Context(), plan)), f.t, f.t.Context(), RunOptions{Peers: func(int) Peer { return peer }}}
}

func TestARemoteLaunchWritesTheCallersVariablesAndNotThePeers(t *testing.T) {
	f := newFixture(t, stateful)
	f.load("x -> ^set").want("", "1")
	other, taken := f.runtime.NewModel(nil), 0
	defer other.Close()
	c := f.asReplica("x -> sum", func(ctx context.Context, _ int, launch *graph.RemoteLaunch) (*graph.RemoteResult, error) {
		if taken == 2 {
			return nil, ErrNotTaken
		}
		taken++
		return other.RunRemote(ctx, launch)
	})
	for _, want := range []string{"11", "21", "31"} {
		c.want(want, "10")
	}
	if state := must(other.State(t.Context())); taken != 2 || len(state.Variables) > 0 {
		t.Errorf("the peer took %d launches, and kept %v", taken, state.Variables)
	}
}

func TestAFailedCallOfReplicasChangesNoVariable(t *testing.T) {
	f := newFixture(t, stateful+"\nnumber = StringToNumber(key, ^add) out_type=int64")
	f.load("x -> ^set").want("", "1")
	c := f.asReplica("key x -> number", nil)
	c.want("7", `"7"`, "10")
	c.wantError(status.InvalidArgument, "number", `"seven"`, "10")
	f.load("-> read").want("11")
}
