package stack_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/hostlib/png"
	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func TestVersionsCanBeNamedAndRolledBack(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, stack.Config{}).Client(), bustest.Context(t)
	load(t, c, "m", bustest.Scale(1, 1))
	_, err := c.Rollback(ctx, "m", 0)
	bustest.WantError(t, err, status.FailedPrecondition, "before version 1")
	_, err = c.Load(ctx, "m", client.Bytes([]byte("no graph")), client.LoadOptions{})
	bustest.WantError(t, err, status.InvalidArgument)
	wantY(t, c, "m", feed[float32](1), 1)
	load(t, c, "m", bustest.Scale(3, 1))
	named := feed[float32](1)
	named.Version = 1
	wantY(t, c, "m", named, 1)
	wantY(t, c, "m", feed[float32](1), 3)

	for _, step := range []struct{ ask, get int }{{0, 1}, {3, 3}, {1, 1}} {
		if got := bustest.Must(c.Rollback(ctx, "m", step.ask))(t); got != step.get {
			t.Fatalf("a rollback to %d gave version %d, want %d", step.ask, got, step.get)
		}
		wantY(t, c, "m", feed[float32](1), float32(step.get))
	}
	for version, code := range map[int]status.Code{2: status.FailedPrecondition, 9: status.NotFound} {
		_, err = c.Rollback(ctx, "m", version)
		bustest.WantError(t, err, code, "version")
	}
	if versions := bustest.Must(c.Versions(ctx, "m"))(t); len(versions) != 3 || !versions[0].Serving || versions[1].Error == nil || versions[2].Serving {
		t.Errorf("got versions %+v", versions)
	}
	load(t, c, "m", bustest.Scale(4, 1))
	wantY(t, c, "m", feed[float32](1), 4)
}

func TestANewVersionIsWarmWhenItTakesOver(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	compilers := d.addCompilers()
	d.addExecutor("")
	load(t, d.client, "m", bustest.Scale(2, -1))
	wantY(t, d.client, "m", feed[float32](1, 2, 3), 2, 4, 6)
	load(t, d.client, "m", bustest.Scale(5, -1))
	bustest.Check(t, compilers.Close())
	wantY(t, d.client, "m", feed[float32](1, 2, 3), 5, 10, 15)
}

// evictions is a log that keeps the names of evicted models.
type evictions struct {
	slog.Handler
	mu     sync.Mutex
	models []string
}

func (e *evictions) Enabled(context.Context, slog.Level) bool { return true }
func (e *evictions) WithAttrs([]slog.Attr) slog.Handler       { return e }

func (e *evictions) Handle(_ context.Context, record slog.Record) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	record.Attrs(func(attr slog.Attr) bool {
		if attr.Key == "model" && strings.HasPrefix(record.Message, "evicted") {
			e.models = append(e.models, attr.Value.String())
		}
		return true
	})
	return nil
}

func (e *evictions) has(model string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Contains(e.models, model)
}

func TestIdleModelsAreEvictedAndWrittenStateIsNot(t *testing.T) {
	t.Parallel()
	log := &evictions{Handler: slog.DiscardHandler}
	c, ctx := start(t, stack.Config{ModelMemory: 1, Logger: slog.New(log)}).Client(), bustest.Context(t)
	load(t, c, "counter", []byte(bustest.Counter))
	for _, target := range []string{"reset", "bump"} {
		bustest.Must(c.Call(ctx, "counter", client.Call{Targets: []string{target}}))(t)
	}
	load(t, c, "a", bustest.Scale(2, 1))
	load(t, c, "b", bustest.Scale(3, 1))
	bustest.Eventually(t, "an eviction", func() bool { return log.has("a") })
	wantY(t, c, "a", feed[float32](1), 2)
	bustest.Eventually(t, "another eviction", func() bool { return log.has("b") })
	wantY(t, c, "counter", client.Call{Fetches: []string{"read"}}, 1)
	if log.has("counter") {
		t.Error("written state was evicted")
	}
}

// damage overwrites each message of a stream whose body passes a test with the first half of that body, and counts them.
func (d *deployment) damage(name string, chosen func(body []byte) bool) (count int) {
	js, ctx := bustest.Must(jetstream.New(d.Plain()))(d.t), bustest.Context(d.t)
	stream := bustest.Must(js.Stream(ctx, name))(d.t)
	for subject := range bustest.Must(stream.Info(ctx, jetstream.WithSubjectFilter(">")))(d.t).State.Subjects {
		if stored := bustest.Must(stream.GetLastMsgForSubject(ctx, subject))(d.t); chosen(stored.Data) {
			bustest.Must(js.PublishMsg(ctx, bustest.Halved(stored)))(d.t)
			count++
		}
	}
	return count
}

func TestDamagedArtefactsAreMadeAgainOrReported(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	d.addCompilers()
	executor := d.addExecutor("")
	load(t, d.client, "m", []byte(bustest.Parse))
	wantY(t, d.client, "m", feed("3"), 9)
	everything := func([]byte) bool { return true }
	isFragment := func(body []byte) bool { return strings.Contains(string(body), "Steps") }

	for _, harm := range []func() int{
		func() int { return d.damage("TRESTLE_CACHE", everything) },
		func() int { return d.damage("TRESTLE_ARTEFACTS", isFragment) },
	} {
		if harm() < 2 {
			t.Fatal("found nothing to damage")
		}
		bustest.Check(t, executor.Close())
		executor = d.addExecutor("")
		wantY(t, d.client, "m", feed("3", "4"), 9, 16)
	}

	d.damage("TRESTLE_ARTEFACTS", everything)
	bustest.Check(t, executor.Close())
	d.addExecutor("")
	d.fails("m", feed("3"), status.DataLoss, "damaged", "load the model again")
	bustest.WantError(t, bustest.Must(d.client.Models(ctx))(t)[0].Error, status.DataLoss)
	load(t, d.client, "m", []byte(bustest.Parse))
	wantY(t, d.client, "m", feed("5"), 25)
}

func TestAJobCanBeUsedAgainAfterAnUnload(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	d.add()
	plain := d.Plain()
	submission := bustest.Must(wire.Msgpack.Encode(&wire.Submission{Model: "m", Job: "same", Files: []wire.File{{Data: bustest.Scale(2, 1)}}}))(t)
	for range 2 {
		bustest.Must(plain.RequestWithContext(ctx, wire.Intake, submission))(t)
		wantY(t, d.client, "m", feed[float32](1), 2)
		bustest.Check(t, d.client.Unload(ctx, "m"))
	}
}

// unrunnable is a model whose y needs an op that does not exist.
const unrunnable = `node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } } node { name: "y" op: "NoSuchOp" input: "x" }`

func TestAVersionThatCannotRunNeverTakesOver(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, stack.Config{}).Client(), bustest.Context(t)
	load(t, c, "m", bustest.Scale(1, 1))
	load(t, c, "m", bustest.Scale(2, 1))
	for range 12 {
		_, err := c.Load(ctx, "m", client.Bytes([]byte(unrunnable)), client.LoadOptions{})
		bustest.WantError(t, err, status.Unsupported, "NoSuchOp", "--standby")
		wantY(t, c, "m", feed[float32](1), 2)
	}
	standby := bustest.Must(c.Load(ctx, "m", client.Bytes([]byte(unrunnable)), client.LoadOptions{Standby: true}))(t)
	bustest.Must(c.Rollback(ctx, "m", 0))(t)
	wantY(t, c, "m", feed[float32](1), 1)
	bustest.Must(c.Rollback(ctx, "m", standby.Version))(t)
	_, err := c.Call(ctx, "m", feed[float32](1))
	bustest.WantError(t, err, status.Unsupported, "NoSuchOp")
}

func TestEveryExecutorHasTheWeightsOnceALoadReturnsOrItHasStarted(t *testing.T) {
	t.Parallel()
	const length = 300_000
	d, ctx := deploy(t), bustest.Context(t)
	d.add()
	d.addExecutor("")
	load(t, d.client, "m", bustest.Offset(length))
	d.addExecutor("")
	uploads := bustest.Must(bustest.Must(jetstream.New(d.Plain()))(t).Stream(ctx, "OBJ_trestle-uploads"))(t)
	bustest.Check(t, uploads.Purge(ctx))
	for range 12 {
		wantY(t, d.client, "m", feed(make([]float32, length)...), slices.Repeat([]float32{12.078431}, length)...)
	}
}

func TestAnAdoptedModelKeepsItsStateAndLastsAsLongAsItsHolders(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	start(t, stack.Config{Server: d.URL, CollectAfter: 20 * time.Millisecond})
	adopt := func(name string, model []byte) *client.Client {
		c := bustest.Must(client.Connect(ctx, d.URL))(t)
		t.Cleanup(func() { _ = c.Close() })
		loaded := bustest.Must(c.Load(ctx, name, client.Bytes(model), client.LoadOptions{Temporary: true, Standby: true}))(t)
		if serving := bustest.Must(c.Adopt(ctx, name, loaded.Version))(t); serving != 1 {
			t.Errorf("the same files made version %d serve", serving)
		}
		return c
	}
	awaitUnloaded := func(name string) {
		bustest.Eventually(t, name+" to be unloaded", func() bool {
			_, err := d.client.Model(ctx, name)
			return status.CodeOf(err) == status.NotFound
		})
	}
	writer, c := adopt("counter", []byte(bustest.Counter)), counter{d, ctx}
	c.run(1, "reset")
	c.run(3, "bump")
	first, second, other := adopt("m", bustest.Scale(2, 1)), adopt("m", bustest.Scale(2, 1)), adopt("other", bustest.Scale(2, 1))
	for _, leaving := range []*client.Client{writer, first, other} {
		bustest.Check(t, leaving.Close())
	}
	awaitUnloaded("other")
	wantY(t, d.client, "m", feed[float32](1), 2)
	bustest.Check(t, second.Close())
	awaitUnloaded("m")
	adopt("counter", []byte(bustest.Counter))
	c.want(3)
}

func TestModelsThatShareAJobStayApart(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	d.add()
	for name, factor := range map[string]float32{"a": 2, "b": 3} {
		submission := bustest.Must(wire.Msgpack.Encode(&wire.Submission{Model: name, Job: "same", Files: []wire.File{{Data: bustest.Scale(factor, 1)}}}))(t)
		bustest.Must(d.Plain().RequestWithContext(bustest.Context(t), wire.Intake, submission))(t)
		wantY(t, d.client, name, feed[float32](1), factor)
	}
}

func TestAnExecutorTakesNoCallsWhileItPreparesWeights(t *testing.T) {
	t.Parallel()
	const length = 300_000
	d := deploy(t)
	compilers := d.addCompilers()
	d.addExecutor("")
	load(t, d.client, "m", bustest.Offset(length))
	call := func() { wantY(t, d.client, "m", feed[float32](0), slices.Repeat([]float32{12.078431}, length)...) }
	call()
	// A new executor now waits for a plan that does not come.
	bustest.Check(t, compilers.Close())
	bustest.Check(t, bustest.Must(bustest.Must(jetstream.New(d.Plain()))(t).Stream(bustest.Context(t), "TRESTLE_CACHE"))(t).Purge(bustest.Context(t)))
	asked := d.watch("trestle.host_compute.clusterer.>")
	ctx, cancel := context.WithCancel(bustest.Context(t))
	var starting sync.WaitGroup
	defer starting.Wait()
	defer cancel()
	starting.Go(func() {
		if late, err := stack.Start(ctx, stack.Config{Server: d.URL, Services: []stack.Service{stack.Executor}}); err == nil {
			_ = late.Close()
		}
	})
	bustest.Eventually(t, "the new executor to ask", func() bool { return len(asked()) > 0 })
	for range 12 {
		call()
	}
}

func TestWeightsBehindADecodedFileArePreparedByTheLoad(t *testing.T) {
	t.Parallel()
	const length = 300_000
	d, ctx := deploy(t), bustest.Context(t)
	d.add()
	pixel := string(bustest.Must(png.Encode(tensor.New(tensor.Uint8, tensor.Shape{1, 1, 3}), 1))(t))
	sound := "RIFF\x26\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x01\x00\x00\x00\x02\x00\x00\x00\x02\x00\x10\x00data\x02\x00\x00\x00\x00\x00"
	files := map[string]string{"DecodeJpeg": pixel, "DecodeWav": sound}
	for decoder, dtype := range map[string]string{"DecodeJpeg": "DT_UINT8", "DecodeWav": "DT_FLOAT"} {
		_, weighted, _ := strings.Cut(string(bustest.Offset(length)), `node { name: "w"`)
		load(t, d.client, decoder, fmt.Appendf(nil, `
			node { name: "file" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } attr { key: "shape" value { shape {} } } }
			node { name: "decoded" op: %q input: "file" }
			node { name: "floats" op: "Cast" input: "decoded" attr { key: "SrcT" value { type: %s } } attr { key: "DstT" value { type: DT_FLOAT } } }
			node { name: "x" op: "L2Loss" input: "floats" attr { key: "T" value { type: DT_FLOAT } } }
			node { name: "w" %s`, decoder, dtype, weighted))
	}
	bustest.Check(t, bustest.Must(bustest.Must(jetstream.New(d.Plain()))(t).Stream(ctx, "OBJ_trestle-uploads"))(t).Purge(ctx))
	for decoder, file := range files {
		wantY(t, d.client, decoder, client.Call{Inputs: map[string]*tensor.Tensor{"file": tensor.Scalar(file)}}, slices.Repeat([]float32{12.078431}, length)...)
	}
}

func TestPreparingWeightsHasNoEffects(t *testing.T) {
	t.Parallel()
	model := append(bustest.Offset(300_000), `
		node { name: "size" op: "Shape" input: "y" attr { key: "T" value { type: DT_FLOAT } } }
		node { name: "draw" op: "RandomUniform" input: "size" attr { key: "T" value { type: DT_INT32 } } attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "seed" value { i: 7 } } }
		node { name: "z" op: "AddV2" input: ["y", "draw"] attr { key: "T" value { type: DT_FLOAT } } }`...)
	c := start(t, stack.Config{}).Client()
	var draws [][]byte
	for _, name := range []string{"prepared", wire.TemporaryPrefix + "unprepared"} {
		load(t, c, name, model)
		draws = append(draws, bustest.Must(c.Call(bustest.Context(t), name, feed[float32](0)))(t).Outputs["z"].Bytes())
	}
	if !slices.Equal(draws[0], draws[1]) {
		t.Error("the first call did not get the first random numbers")
	}
}

func TestAVersionThatCannotRunARecentCallNeverTakesOver(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, stack.Config{}).Client(), bustest.Context(t)
	// Neither version can run its signature, and the first is called all the same.
	load(t, c, "m", append(bustest.Scale(2, 1), `node { name: "z" op: "NoSuchOp" input: "y" }`...))
	call := feed[float32](1)
	call.Fetches = []string{"y"}
	wantY(t, c, "m", call, 2)
	_, err := c.Load(ctx, "m", client.Bytes([]byte(unrunnable)), client.LoadOptions{})
	bustest.WantError(t, err, status.Unsupported, "lately answered")
	wantY(t, c, "m", call, 2)
}

func TestASwitchWaitsForABusyExecutorButNotForOneThatHasStopped(t *testing.T) {
	t.Parallel()
	d, ctx := deploy(t), bustest.Context(t)
	d.add()
	load(t, d.client, "m", bustest.Scale(2, 1))
	busy, since, warmed := d.Join(wire.Executor), sync.OnceValue(time.Now), new(atomic.Bool)
	bustest.Check(t, busy.Serve(bus.Endpoint{Subject: wire.Warm + ".busy", Limit: 1, Handle: func(context.Context, *bus.Message) (wire.Answer, error) {
		if time.Since(since()) < bus.Patience+time.Second {
			return nil, status.Errorf(status.Busy, "no room")
		}
		warmed.Store(true)
		return new(wire.Reply), nil
	}}))
	for i, id := range []string{"busy", "stopped"} {
		roster := bustest.Must(busy.Enrol(wire.Warm, id))(t)
		bustest.Eventually(t, "the others to return the greeting", func() bool { return len(roster.Others(ctx)) == 1+i })
	}
	if load(t, d.client, "m", bustest.Scale(3, 1)); !warmed.Load() {
		t.Error("the version took over before a busy executor had warmed it")
	}
}
