//go:build faults && linux

package faults

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// The poison is a load whose own call never ends, so that each executor can be killed while it holds the message.
func TestAMessageThatKillsItsWorkerIsSetAside(t *testing.T) {
	d := deploy(t, 1)
	worker := d.serve(compilers, executor)[1]
	consumer := bustest.Must(d.stream("TRESTLE_WORK").Consumer(d.ctx, executor))(t)
	worker.terminate()
	bustest.Check(t, d.conn.Submit(d.ctx, &wire.Submission{
		Model: "poison", Job: "job", Files: []wire.File{{Data: []byte(endless)}}, Call: &wire.Call{Inputs: spin(1).Inputs},
	}))
	// Each death costs ten seconds, so the short form spends all but one of the deliveries itself.
	spent := size(7, 0)
	for range spent {
		bustest.Check(t, bustest.Must(consumer.Next(jetstream.FetchMaxWait(patience)))(t).Nak())
	}
	kills := 0
	for ; ; kills++ {
		worker.start()
		await(t, "a delivery", func() bool { return int(bustest.Must(consumer.Info(d.ctx))(t).Delivered.Consumer) > spent+kills })
		if spent+kills >= 8 {
			break
		}
		worker.kill()
	}
	var model *client.Model
	await(t, "the load to fail", func() bool {
		model = bustest.Must(d.Model(d.ctx, "poison"))(t)
		return model.Error != nil
	})
	bustest.WantError(t, model.Error, status.Internal, "stopped 8 times")
	d.load("m", bustest.Scale(2, 1))
	t.Logf("set aside after %d kills: %v", kills, model.Error)
}

func (d *deployment) restartServer(meanwhile func()) {
	d.servers[0].kill()
	meanwhile()
	d.servers[0].start()
	awaitReady(d.servers[0])
	await(d.t, "the catalogue", func() bool {
		_, err := d.Models(d.ctx)
		return err == nil && d.conn.Ping(d.ctx) == nil
	})
}

func TestAFullStoreGivesAnErrorAndRecovers(t *testing.T) {
	d := deploy(t, 1)
	d.servers[0].kill()
	d.configs[0].MaxStore = 6 << 20
	d.servers[0].env = d.configs[0].environment(t)
	d.servers[0].start()
	services := d.serve(compilers, executor)
	await(t, "the server", func() bool { return d.conn.Ping(d.ctx) == nil && d.tryLoad("small", bustest.Scale(2, 1)) == nil })
	large, _ := weighted(500_000)
	d.load("large", large)
	d.load("counter", []byte(bustest.Counter))
	bustest.Must(d.Call(d.ctx, "counter", client.Call{Targets: []string{"reset"}}))(t)
	bump := client.Call{Fetches: []string{"bump"}}
	bustest.Must(d.Call(d.ctx, "counter", bump))(t)
	d.wantCount("counter", 1)
	bustest.Must(d.conn.JetStream.CreateStream(d.ctx, jetstream.StreamConfig{Name: "ballast"}))(t)

	tooLarge, _ := weighted(1_500_000)
	bustest.WantError(t, d.tryLoad("next", tooLarge), status.ResourceExhausted, "no room")
	for piece := 256 << 10; piece > 0; {
		if _, err := d.conn.JetStream.Publish(d.ctx, "ballast", make([]byte, piece)); err != nil {
			piece /= 8
		}
	}
	next, y := weighted(100_000)
	bustest.WantError(t, d.tryLoad("next", next), status.ResourceExhausted, "no room")
	bustest.Check(t, d.check("small", feed(1), 2))
	for _, meanwhile := range []func(){func() { time.Sleep(leaseTerm) }, func() { restart(services[1]) }} {
		meanwhile()
		d.wantCount("counter", 1)
		_, err := d.Call(d.ctx, "counter", bump)
		bustest.WantError(t, err, status.ResourceExhausted, "no room")
		d.wantCount("counter", 1)
	}
	bustest.Check(t, d.Unload(d.ctx, "large"))
	await(t, "room", func() bool { return d.tryLoad("next", next) == nil })
	bustest.Check(t, d.check("next", feed(0), y...))
	bustest.WantError(t, d.check("large", feed(0)), status.NotFound)
	if count := bustest.Must(d.Call(d.ctx, "counter", bump))(t).Outputs["bump"]; tensor.Data[float32](count)[0] != 2 {
		t.Errorf("two writes were acknowledged, and the count is %v", count)
	}
	d.wantCount("counter", 2)
}

// spoil applies a change to each file of messages of a stream.
func (d *deployment) spoil(stream string, change func([]byte) []byte) {
	files := bustest.Must(filepath.Glob(filepath.Join(d.configs[0].Folder, "jetstream/*/streams", stream, "msgs/*.blk")))(d.t)
	if len(files) == 0 {
		d.t.Fatalf("%s has no files", stream)
	}
	for _, file := range files {
		bustest.Check(d.t, os.WriteFile(file, change(bustest.Must(os.ReadFile(file))(d.t)), 0o600))
	}
}

func TestDamageOnDiskIsNoticed(t *testing.T) {
	d := deploy(t, 1)
	running := d.serve(compilers, executor)[1]
	model, y := weighted(300_000)
	d.load("m", model)
	bustest.Check(t, d.check("m", feed(0), y...))
	callAfresh := func(stream string, change func([]byte) []byte) (err error) {
		running.kill()
		d.restartServer(func() { d.spoil(stream, change) })
		running.start()
		await(t, "an answer", func() bool {
			err = d.check("m", feed(0), y...)
			return !status.CodeOf(err).Retryable()
		})
		return err
	}
	bustest.Check(t, callAfresh("TRESTLE_CACHE", func(file []byte) []byte { return file[:len(file)*3/4] }))
	flipOne := func(file []byte) []byte { return bytes.Replace(file, []byte("AAAAAAAA"), []byte("AAAAAAAB"), 1) }
	bustest.WantError(t, callAfresh("OBJ_trestle-uploads", flipOne), status.DataLoss, "load the model again")
	d.load("m", model)
	bustest.Check(t, d.check("m", feed(0), y...))
}

// usage is what a stack holds.
type usage struct{ Heap, Disk, Endpoints, Goroutines, CodeMappings int }

func measure(t *testing.T, folder string) (u usage) {
	for range 3 { // prepared weights go a collection after their source
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	idle, others := bustest.Goroutines()
	u.Heap, u.Endpoints, u.Goroutines = int(memory.HeapAlloc), len(idle), others
	u.CodeMappings = strings.Count(string(bustest.Must(os.ReadFile("/proc/self/maps"))(t)), " r-xp ")
	_ = filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error { // files come and go meanwhile
		if err == nil && !info.IsDir() {
			u.Disk += int(info.Size())
		}
		return nil
	})
	return u
}

// This one runs in the test's own process, and alone, so that it can count goroutines.
func TestCyclesLeaveNothingBehind(t *testing.T) {
	const length, warmUp = 25_000, 10
	folder, ctx, cycles := t.TempDir(), t.Context(), size(40, 500)
	s := bustest.Must(stack.Start(ctx, stack.Config{DataDir: folder, CollectAfter: 100 * time.Millisecond}))(t)
	defer s.Close()
	run := func(from, to int) {
		for i := from; i < to; i++ {
			name := fmt.Sprint("m", i)
			model, y := weighted(length + i)
			bustest.Must(s.Client().Load(ctx, name, client.Bytes(model), client.LoadOptions{}))(t)
			bustest.Check(t, check(ctx, s.Client(), name, feed(0), y...))
			bustest.Check(t, s.Client().Unload(ctx, name))
		}
	}
	var before, after usage
	run(0, warmUp)
	await(t, "the collector", func() bool { before = measure(t, folder); return before.Disk < 4*length })
	run(warmUp, warmUp+cycles)
	defer func() { t.Logf("%d cycles: before %+v, after %+v", cycles, before, after) }()
	// The store's cache of chunks fills, and the server remembers each message's id for two minutes.
	slack := 1<<20 + cycles<<11
	await(t, "memory, goroutines, code and disk to be as they were", func() bool {
		after = measure(t, folder)
		return after.Heap <= before.Heap+slack && after.Disk < 4*length &&
			after.Endpoints <= before.Endpoints && after.Goroutines <= before.Goroutines && after.CodeMappings <= before.CodeMappings
	})
}
